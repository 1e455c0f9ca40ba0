//! One safetensors file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use safetensors::tensor::Metadata;

/// The format's own limit on a header.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub(super) struct Shard {
    pub(super) path: PathBuf,
    pub(super) header: Metadata,
    pub(super) data_start: u64,
}

impl Shard {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let size = file.metadata()?.len();
        let cut_off = |needed: u64| {
            io::Error::other(format!(
                "it is cut off at {size} of at least {needed} bytes, as after an incomplete download; delete it and fetch it again"
            ))
        };
        let mut length = [0; 8];
        file.read_exact(&mut length).map_err(|_| cut_off(8))?;
        let header_bytes = u64::from_le_bytes(length);
        if header_bytes > MAX_HEADER_BYTES {
            return Err(io::Error::other(
                "it is not a safetensors file; if the folder was cloned with git, run `git lfs pull`",
            ));
        }
        let data_start = 8 + header_bytes;
        let mut header = vec![0; header_bytes as usize];
        file.read_exact(&mut header).map_err(|_| cut_off(data_start))?;
        let header: Metadata = serde_json::from_slice(&header)
            .map_err(|error| io::Error::other(format!("its header is damaged: {error}")))?;
        match data_start.saturating_add(header.data_len() as u64) {
            needed if size < needed => Err(cut_off(needed)),
            _ => Ok(Self { path: path.to_owned(), header, data_start }),
        }
    }

    pub(super) fn read(&self, (start, end): (usize, usize), bytes: &mut Vec<u8>) -> io::Result<()> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.data_start + start as u64))?;
        bytes.reserve_exact(end - start);
        match file.take((end - start) as u64).read_to_end(bytes)? {
            count if count == end - start => Ok(()),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}
