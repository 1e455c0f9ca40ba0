//! JSON Lines that are only ever added to, so that a kill costs at most the last line.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Cause, Error, check_writable};

/// A log that is open to be added to.
#[derive(Debug)]
pub struct Log {
    pub(crate) path: PathBuf,
    pub(crate) file: File,
    /// Whether the last line is known to be ended.
    is_tidy: bool,
}

impl Log {
    /// Opens a log, or starts one and any folders above it. What it holds is not changed.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let target = check_writable(path)?;
        let file = fs::create_dir_all(target.with_file_name(""))
            .and_then(|()| File::options().read(true).append(true).create(true).open(&target));
        Ok(Self { path: path.to_owned(), file: file.map_err(Error::io(path))?, is_tidy: false })
    }

    /// The entries so far, as [`read_log`] gives them.
    pub fn entries<T: DeserializeOwned>(&mut self) -> Result<Vec<T>, Error> {
        self.file.rewind().map_err(Error::io(&self.path))?;
        parse(&self.file, &self.path)
    }

    /// Adds an entry, in one write.
    pub fn append(&mut self, entry: &impl Serialize) -> Result<(), Error> {
        let mut append = || {
            let is_tidy = std::mem::take(&mut self.is_tidy) || ends_with_a_line(&self.file)?;
            let mut line = if is_tidy { Vec::new() } else { vec![b'\n'] };
            serde_json::to_writer(&mut line, entry)?;
            line.push(b'\n');
            self.file.write_all(&line)?;
            self.is_tidy = true;
            Ok(())
        };
        append().map_err(Error::io(&self.path))
    }
}

fn ends_with_a_line(mut file: &File) -> io::Result<bool> {
    let mut last = [b'\n'];
    if file.metadata()?.len() > 0 {
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
    }
    Ok(last == [b'\n'])
}

/// The entries of a log, without lines that a kill cut short. A file that is absent has none.
pub fn read_log<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>, Error> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        opened => parse(&opened.map_err(Error::io(path))?, path),
    }
}

fn parse<T: DeserializeOwned>(file: &File, path: &Path) -> Result<Vec<T>, Error> {
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
    let mut entries = Vec::new();
    for (line, bytes) in (1..).zip(BufReader::new(text).split(b'\n')) {
        let bytes = bytes.map_err(Error::io(path))?;
        match serde_json::from_slice(&bytes) {
            Ok(entry) => entries.push(entry),
            Err(_) if is_cut_short(&bytes) => {}
            Err(error) => return Err(Error::new(path, Cause::Line { line, error })),
        }
    }
    Ok(entries)
}

/// A blank line is too. After a loss of power, the part that never reached the disk reads as zeros.
fn is_cut_short(line: &[u8]) -> bool {
    let written = line.split(|&byte| byte == 0).next().unwrap_or_default().trim_ascii_end();
    // `IgnoredAny` would call a number that is cut short invalid.
    serde_json::from_slice::<serde_json::Value>(written).is_err_and(|error| error.is_eof())
}
