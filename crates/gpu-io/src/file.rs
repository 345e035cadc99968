//! Reading no more than a file holds, writing all or nothing, and naming the file in errors.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use gpu_core::{Error, ErrorKind, Result, require};

use crate::memory;

/// A compressed file may unpack to this many bytes, or to [`UNPACKED_PER_BYTE`] times its size if that is more.
const UNPACKED: u64 = 2 << 30;
const UNPACKED_PER_BYTE: u64 = 64;

/// The most that a compressed file of this size may unpack to.
pub(crate) fn unpacked_limit(size: u64) -> u64 {
    UNPACKED.max(size.saturating_mul(UNPACKED_PER_BYTE))
}

/// The unread rest of a file, or of a member of an archive.
pub(crate) struct Source<R> {
    pub(crate) reader: R,
    left: u64,
}

impl Source<File> {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // Asked before opening, which would block on a pipe.
        let metadata = fs::metadata(path).map_err(io_error)?;
        require!(!metadata.is_dir(), "it is a directory");
        require!(metadata.is_file(), "it is not a regular file");
        require!(metadata.len() > 0, "the file is empty");
        Ok(Self::new(File::open(path).map_err(io_error)?, metadata.len()))
    }

    /// Up to `count` bytes from the start, which stay unread.
    pub(crate) fn signature(&mut self, count: u64) -> Result<Vec<u8>> {
        let start = Source::new(&self.reader, self.left).take(self.left.min(count), "the signature")?;
        self.reader.rewind().map_err(io_error)?;
        Ok(start)
    }
}

impl<R: Read> Source<R> {
    pub(crate) fn new(reader: R, length: u64) -> Self {
        Self { reader, left: length }
    }

    pub(crate) fn left(&self) -> u64 {
        self.left
    }

    /// Refuses a file that is too short for the next `count` bytes, which hold `what`.
    pub(crate) fn must_hold(&self, count: u64, what: &str) -> Result<()> {
        let left = self.left;
        require!(count <= left, "the file is cut short: {what} should take {count} bytes, but {left} are left");
        Ok(())
    }

    /// The next `count` bytes, which hold `what`.
    pub(crate) fn take(&mut self, count: u64, what: &str) -> Result<Vec<u8>> {
        self.must_hold(count, what)?;
        let mut bytes = memory::zeroed(usize::try_from(count).unwrap_or(usize::MAX))?;
        self.reader.read_exact(&mut bytes).map_err(io_error)?;
        self.left -= count;
        Ok(bytes)
    }

    /// A header of at most `limit` bytes, which follows its length: a little-endian number of `width` bytes.
    pub(crate) fn take_header(&mut self, width: u64, limit: u64) -> Result<Vec<u8>> {
        let digits = self.take(width, "the header's length")?;
        let length = digits.iter().rev().fold(0, |length, &digit| length << 8 | u64::from(digit));
        require!(
            length <= limit,
            "the file is damaged or of another format: its header claims {length} bytes, and the limit is {limit}"
        );
        self.take(length, "the header")
    }

    /// Refuses a file whose rest is not exactly its data's `count` bytes.
    pub(crate) fn must_end_after(&self, count: u64) -> Result<()> {
        self.must_hold(count, "the data")?;
        require!(count == self.left, "the header describes {count} bytes of data, but the file holds {}", self.left);
        Ok(())
    }
}

/// Runs a reader or a writer, and names its file in its error.
pub(crate) fn named<T>(path: impl AsRef<Path>, body: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    body(path.as_ref()).map_err(at(path.as_ref().display()))
}

/// Replaces a file in one step, or leaves it as it was.
#[doc(hidden)]
pub fn write_bytes(path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
    named(path, |path| write(path, |out| out.write_all(bytes)))
}

/// As [`write`], through gzip if the name ends in `.gz`.
pub(crate) fn write_text(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        return write(path, |out| fill(out));
    }
    write(path, |out| {
        let mut packed = BufWriter::new(GzEncoder::new(out, Compression::default()));
        fill(&mut packed)?;
        packed.into_inner().map_err(io::IntoInnerError::into_error)?.try_finish()
    })
}

/// Replaces a file with what `fill` writes, by renaming a finished neighbour.
pub(crate) fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    replace(path, fill).map_err(io_error)
}

fn replace(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> io::Result<()> {
    // A link to the file stays a link.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let old = fs::metadata(&path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
        return Err(io::Error::other("it exists, and is not a writable file"));
    }
    // `create_new` gives the permissions of any new file, where a temporary one would be private.
    let new = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), |name| File::create_new(name))?;
    let file = new.as_file();
    if let Some(old) = old {
        file.set_permissions(old.permissions())?;
    }
    let mut out = BufWriter::new(file);
    fill(&mut out)?;
    out.into_inner().map_err(io::IntoInnerError::into_error)?;
    file.sync_all()?;
    new.persist(&path)?;
    Ok(())
}

pub(crate) fn io_error(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, error.to_string())
}

/// Puts a place (a file, a line, a tensor) in front of an error's message.
pub(crate) fn at(place: impl Display) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(error.kind(), format!("{place}: {error}"))
}

/// A piece of a file, fit for a message: quoted, escaped and short.
pub(crate) fn quoted(text: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 60;
    let text = text.as_ref();
    let start = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]);
    format!("{start:?}{}", if text.len() > LONGEST { "..." } else { "" })
}
