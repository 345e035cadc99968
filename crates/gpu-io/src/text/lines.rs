//! The numbered lines of a file, a block at a time. They are bytes, as comments come in every encoding.

use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use gpu_core::{Error, ErrorKind, Result, refuse, require};

use crate::file::{Source, at, io_error, unpacked_limit};
use crate::memory;

const BLOCK: usize = 64 << 10;
pub(crate) const MAX_LINE: usize = 64 << 20;

/// Lines that end in LF, CRLF or CR.
pub(crate) struct Lines {
    reader: Box<dyn Read>,
    buffer: Vec<u8>,
    /// The part of the buffer that is still to come.
    start: usize,
    end: usize,
    finished: bool,
    number: usize,
    read: u64,
    limit: u64,
}

pub(crate) struct Line<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) number: usize,
}

impl Lines {
    /// Unpacks gzip, and follows a byte order mark.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mut source = Source::open(path)?;
        let limit = unpacked_limit(source.left());
        let bytes: Box<dyn Read> = match source.signature(6)?[..] {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(source.reader)),
            [b'P', b'K', 3, 4, ..] => refuse!("this is a zip archive or a workbook, not text; unpack it or export CSV"),
            [b'B', b'Z', b'h', _, b'1', b'A'] | [0xfd, b'7', b'z', ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                refuse!("the file is compressed, and not by gzip; unpack it first")
            }
            _ => Box::new(source.reader),
        };
        let reader = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes));
        Ok(Self { reader, buffer: vec![0; BLOCK], start: 0, end: 0, finished: false, number: 0, read: 0, limit })
    }

    pub(crate) fn next(&mut self) -> Result<Option<Line<'_>>> {
        let mut searched = 0;
        let (length, ending) = loop {
            let rest = self.buffered();
            let length = memchr::memchr2(b'\n', b'\r', &rest[searched..]).map_or(rest.len(), |at| searched + at);
            match rest[length..] {
                [b'\r', b'\n', ..] => break (length, 2),
                [] | [b'\r'] if !self.finished => searched = length,
                [] if length == 0 => return Ok(None),
                [] => break (length, 0),
                _ => break (length, 1),
            }
            self.refill().map_err(at_line(self.number + 1))?;
        };
        let start = self.start;
        self.skip_line(length + ending);
        Ok(Some(Line { text: &self.buffer[start..start + length], number: self.number }))
    }

    /// The start of the lines to come, which may stop anywhere.
    pub(super) fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Passes one [buffered](Self::buffered) line of this length, with its end.
    pub(super) fn skip_line(&mut self, length: usize) {
        self.start += length;
        self.number += 1;
    }

    fn refill(&mut self) -> Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            require!(self.end < MAX_LINE, "it is longer than the limit of {MAX_LINE} bytes");
            memory::reserve(&mut self.buffer, self.end)?;
            self.buffer.resize(2 * self.end, 0);
        }
        let count = self.reader.read(&mut self.buffer[self.end..]).map_err(|error| match error.raw_os_error() {
            Some(_) => io_error(error),
            None => Error::new(ErrorKind::InvalidInput, format!("the file is cut short or damaged: {error}")),
        })?;
        (self.end, self.read, self.finished) = (self.end + count, self.read + count as u64, count == 0);
        if self.read > self.limit {
            let message = format!("the file unpacks to more than the limit of {} bytes; unpack it first", self.limit);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }
}

/// Puts a line's number in front of an error's message.
pub(crate) fn at_line(number: usize) -> impl FnOnce(Error) -> Error {
    move |error| at(format_args!("line {number}"))(error)
}
