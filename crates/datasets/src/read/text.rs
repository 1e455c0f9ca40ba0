//! Opens text files.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::Error;

/// The most text that one record may take, embedded pictures included.
pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;

pub(super) const NOT_UTF8: &str = "the text is not UTF-8; save the file again in that encoding";

/// A file as UTF-8 with Unix line ends. Invalid bytes are left for the record that has them.
pub(super) type Text = BufReader<UnixLineEnds<DecodeReaderBytes<File, Vec<u8>>>>;

pub(super) fn open(path: &Path) -> Result<Text, Error> {
    let file = open_file(path)?;
    let inner = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    Ok(BufReader::with_capacity(64 << 10, UnixLineEnds { inner, after_return: false }))
}

/// Refuses a pipe, as most datasets are read more than once.
pub(super) fn open_file(path: &Path) -> Result<File, Error> {
    if !path.metadata().map_err(Error::io(path))?.is_file() {
        return Err(Error::file(path, "it is not a regular file"));
    }
    File::open(path).map_err(Error::io(path))
}

pub(super) fn too_long() -> String {
    format!("the record is longer than the limit of {} MiB", MAX_RECORD_BYTES >> 20)
}

/// Turns CRLF and CR into LF, so that lines are counted as an editor counts them.
pub(super) struct UnixLineEnds<R> {
    inner: R,
    after_return: bool,
}

impl<R: Read> Read for UnixLineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.inner.read(buffer)?;
            if !self.after_return && !buffer[..length].contains(&b'\r') {
                return Ok(length);
            }
            let mut kept = 0;
            for index in 0..length {
                let byte = buffer[index];
                if !(self.after_return && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_return = byte == b'\r';
            }
            // Keeping nothing of a lone LF must not pass for the end of the file.
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_end_may_straddle_reads() {
        let inner = b"a\r".chain(&b"\n"[..]).chain(&b"b\rc\r\n\n"[..]);
        let text = io::read_to_string(UnixLineEnds { inner, after_return: false }).unwrap();
        assert_eq!(text, "a\nb\nc\n\n");
    }
}
