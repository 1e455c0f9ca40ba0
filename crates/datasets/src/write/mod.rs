//! Saves samples as JSON Lines, conversations or CSV.

mod csv;
mod json;
mod media;

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use self::csv::Table;
use self::media::Media;
use crate::{Error, Event, Format, ReadOptions, Sample, paths};

/// Writes a dataset. The file appears, whole, only when [`finish`](Self::finish) is called.
///
/// Paths are written relative to the file. Embedded pictures are saved in a folder beside it,
/// `NAME-images`, each once.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("quiz.jsonl");
/// let mut writer = datasets::Writer::create(&path, None)?;
/// writer.write(&datasets::Sample::new("q1", "Is the road wet?"))?;
/// writer.finish()?;
/// assert_eq!(std::fs::read_to_string(path)?, "{\"id\":\"q1\",\"question\":\"Is the road wet?\"}\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    /// It has no name, so Ctrl-C or a kill leaves nothing behind.
    draft: BufWriter<File>,
    layout: Layout,
    media: Media,
    count: u64,
}

#[derive(Debug)]
enum Layout {
    Jsonl,
    Llava,
    InternVl,
    Csv(Table),
}

impl Writer {
    /// Starts a file, and any folders above it.
    ///
    /// Without a format, the extension chooses: `jsonl`, `json` for LLaVA's, or `csv`.
    pub fn create(path: impl AsRef<Path>, format: Option<Format>) -> Result<Self, Error> {
        let path = path.as_ref();
        let layout = match (format, paths::extension(path).as_str()) {
            (Some(Format::Jsonl), _) | (None, "jsonl") => Layout::Jsonl,
            (Some(Format::Llava), _) | (None, "json") => Layout::Llava,
            (Some(Format::InternVl), _) => Layout::InternVl,
            (Some(Format::Csv), _) | (None, "csv") => Layout::Csv(Table::new()?),
            _ => {
                let reason = "only jsonl, llava (.json), internvl and csv can be written";
                return Err(Error::file(path, reason));
            }
        };
        let draft = draft_of(path)?;
        Ok(Self {
            path: path.to_owned(),
            draft: BufWriter::new(draft),
            layout,
            media: Media::beside(path)?,
            count: 0,
        })
    }

    /// Adds a sample.
    pub fn write(&mut self, sample: &Sample) -> Result<(), Error> {
        let files = self.media.files_of(sample)?;
        let out = &mut self.draft;
        let written = match &mut self.layout {
            Layout::Jsonl => write_line(out, &json::sample(sample, files)),
            Layout::InternVl => write_line(out, &json::conversation(sample, files, true)),
            Layout::Llava => out
                .write_all(if self.count == 0 { b"[" } else { b"," })
                .and_then(|()| write_line(out, &json::conversation(sample, files, false))),
            Layout::Csv(table) => table.add(sample, files),
        };
        self.count += 1;
        written.map_err(Error::io(&self.path))
    }

    /// Puts the file in place of any that was there, and says how many samples it has.
    pub fn finish(self) -> Result<u64, Error> {
        let Self { path, mut draft, layout, count, .. } = self;
        let finish = || {
            match layout {
                Layout::Jsonl | Layout::InternVl => {}
                Layout::Llava => draft.write_all(if count == 0 { b"[]\n" } else { b"]\n" })?,
                Layout::Csv(table) => table.write(&mut draft)?,
            }
            put_in_place(draft.into_inner()?, &path)
        };
        finish().map_err(Error::io(&path))?;
        Ok(count)
    }
}

fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

/// A temporary file on the same disk as `path`.
fn draft_of(path: &Path) -> Result<File, Error> {
    if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(Error::file(path, "it is not a regular file, so it will not be replaced"));
    }
    let folder = folder_of(path);
    fs::create_dir_all(&folder)
        .and_then(|()| tempfile::tempfile_in(folder))
        .map_err(Error::io(path))
}

fn put_in_place(mut draft: File, path: &Path) -> io::Result<()> {
    // tempfile's own way to create it would leave the dataset readable by its owner alone.
    let mut named =
        tempfile::Builder::new().make_in(folder_of(path), |name| File::create_new(name))?;
    draft.rewind()?;
    io::copy(&mut draft, named.as_file_mut())?;
    named.as_file().sync_all()?;
    named.persist(path)?;
    Ok(())
}

fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(paths::folder(path))
}

/// What [`convert`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Converted {
    /// The samples written.
    pub samples: u64,
    /// The bad records left out.
    pub skipped: u64,
}

/// Writes a dataset's good samples to `out`, as a [`Writer`] does. With none, nothing is written.
pub fn convert(
    path: &Path,
    options: &ReadOptions,
    out: &Path,
    format: Option<Format>,
    on_event: &mut dyn FnMut(Event),
) -> Result<Converted, Error> {
    refuse_to_replace(path, out)?;
    let samples = crate::open(path, options)?;
    let mut writer = Writer::create(out, format)?;
    let skipped = samples.visit(on_event, |sample| writer.write(&sample))?;
    if writer.count == 0 {
        return Err(Error::file(path, "no sample could be read, so nothing was written"));
    }
    Ok(Converted { samples: writer.finish()?, skipped })
}

/// Writing over the input would lose its bad records for good.
pub(crate) fn refuse_to_replace(input: &Path, out: &Path) -> Result<(), Error> {
    if paths::is_same_file(input, out) {
        return Err(Error::file(out, "this is the file being read; write to another"));
    }
    Ok(())
}
