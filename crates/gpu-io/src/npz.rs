//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use gpu_core::{Error, ErrorKind, Result, refuse, require};
use zip::read::ZipFile;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::file::{self, Source, at, io_error, quoted, unpacked_limit};
use crate::{Array, npy};

const SUFFIX: &str = ".npy";
/// No deflated byte stands for more.
const BEST_RATIO: u64 = 1032;

/// Writes named arrays as an `.npz` file, as NumPy's `savez` does.
///
/// # Errors
/// As for [`write_npy`](crate::write_npy), and if a name is repeated, is empty or could be taken for a path.
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Array)>,
) -> Result<()> {
    file::named(path, |path| write(path, &members_of(arrays)?, CompressionMethod::Stored))
}

/// As [`write_npz`], but compressed, as by NumPy's `savez_compressed`.
pub fn write_npz_compressed<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Array)>,
) -> Result<()> {
    file::named(path, |path| write(path, &members_of(arrays)?, CompressionMethod::Deflated))
}

/// A `.npy` file to be written into an archive.
pub(crate) struct Member<'a> {
    pub(crate) name: String,
    pub(crate) header: Vec<u8>,
    pub(crate) data: &'a [u8],
}

pub(crate) fn members_of<'a>(
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Array)>,
) -> Result<Vec<Member<'a>>> {
    let (mut members, mut names) = (Vec::new(), BTreeSet::new());
    for (name, array) in arrays {
        let name = name.as_ref();
        // Unzipping must not leave its folder, and Python ends a name at a NUL.
        let is_plain = !name.contains(['\0', '\\']) && name.split('/').all(|part| !matches!(part, "" | ".."));
        require!(is_plain && name.len() < 1 << 15, "{} cannot name a member of a zip archive", quoted(name));
        require!(names.insert(name.to_owned()), "two arrays are named {}", quoted(name));
        let header = npy::header_of(array).map_err(in_array(name))?;
        members.push(Member { name: name.into(), header, data: array.bytes() });
    }
    Ok(members)
}

pub(crate) fn write(path: &Path, members: &[Member], method: CompressionMethod) -> Result<()> {
    file::write(path, |out| {
        let mut zip = ZipWriter::new(out);
        for Member { name, header, data } in members {
            let options = SimpleFileOptions::default().compression_method(method).large_file(data.len() >= 1 << 31);
            zip.start_file(format!("{name}{SUFFIX}"), options)?;
            zip.write_all(header)?;
            zip.write_all(data)?;
        }
        zip.finish().map(drop).map_err(io::Error::from)
    })
}

/// An open archive.
pub(crate) struct Npz {
    zip: ZipArchive<BufReader<File>>,
    size: u64,
    /// Each array's place in the archive.
    places: BTreeMap<String, usize>,
    /// The places whose sizes `unpacked` sums.
    admitted: BTreeSet<usize>,
    unpacked: u64,
}

impl Npz {
    pub(crate) fn open(source: Source<File>) -> Result<Self> {
        let size = source.left();
        let zip = ZipArchive::new(BufReader::new(source.reader)).map_err(zip_error)?;
        let mut places = BTreeMap::new();
        for (place, name) in zip.file_names().enumerate() {
            // macOS adds a shadow of each file to the archives that it makes.
            match name.map_err(zip_error)?.strip_suffix(SUFFIX).filter(|name| !name.starts_with("__MACOSX/")) {
                Some(name) => {
                    require!(places.insert(name.into(), place).is_none(), "two arrays are named {}", quoted(name))
                }
                None => continue,
            }
        }
        require!(zip.is_empty() || !places.is_empty(), "this zip archive holds no .npy file");
        Ok(Self { zip, size, places, admitted: BTreeSet::new(), unpacked: 0 })
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.places.keys().cloned().collect()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    pub(crate) fn is_sparse_matrix(&self) -> bool {
        ["format", "shape", "data"].iter().all(|name| self.has(name))
    }

    /// Counts an array against the limit on what the file unpacks to, and gives its place.
    pub(crate) fn admit(&mut self, name: &str) -> Result<usize> {
        let Some(&place) = self.places.get(name) else { refuse!("it has no array {}", quoted(name)) };
        if !self.admitted.contains(&place) {
            let size = self.zip.by_index_raw(place).map_err(zip_error).map_err(in_array(name))?.size();
            let (unpacked, limit) = (self.unpacked.saturating_add(size), unpacked_limit(self.size));
            if unpacked > limit {
                let message = format!("with it the file unpacks to {unpacked} bytes, past the limit of {limit}");
                return Err(in_array(name)(Error::new(ErrorKind::OutOfMemory, message)));
            }
            let is_possible = size <= self.size.saturating_mul(BEST_RATIO);
            require!(is_possible, "array {}: the file is cut short: it cannot hold {size} bytes", quoted(name));
            self.admitted.insert(place);
            self.unpacked = unpacked;
        }
        Ok(place)
    }

    pub(crate) fn read(&mut self, name: &str) -> Result<Array> {
        self.parse(name, npy::parse)
    }

    pub(crate) fn read_word(&mut self, name: &str) -> Result<String> {
        self.parse(name, npy::parse_word)
    }

    fn parse<'a, T>(
        &'a mut self,
        name: &str,
        parse: impl FnOnce(&mut Source<ZipFile<'a, BufReader<File>>>) -> Result<T>,
    ) -> Result<T> {
        let place = self.admit(name)?;
        let parsed = self.zip.by_index(place).map_err(zip_error).and_then(|member| {
            let size = member.size();
            let mut source = Source::new(member, size);
            let parsed = parse(&mut source)?;
            // The checksum is compared on reading past the end.
            require!(source.reader.read(&mut [0]).map_err(io_error)? == 0, "it holds more bytes than it should");
            Ok(parsed)
        });
        parsed.map_err(in_array(name))
    }
}

pub(crate) fn in_array(name: &str) -> impl FnOnce(Error) -> Error {
    at(format!("array {}", quoted(name)))
}

fn zip_error(error: ZipError) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("it is cut short, damaged or not an .npz file: {error}"))
}
