//! Saves samples as JSON Lines, conversations or CSV.

mod csv;
mod json;
mod media;

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use safekeep::Replacement;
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
        let mut replacement = Replacement::default();
        let count = self.stage(&mut replacement)?;
        replacement.commit()?;
        Ok(count)
    }

    /// Adds the file to others that are replaced together.
    pub(crate) fn stage(self, replacement: &mut Replacement) -> Result<u64, Error> {
        let Self { path, draft, layout, count, .. } = self;
        replacement.stage(&path, |file| {
            let mut draft = draft.into_inner()?;
            draft.rewind()?;
            io::copy(&mut draft, file)?;
            match layout {
                Layout::Jsonl | Layout::InternVl => Ok(()),
                Layout::Llava => file.write_all(if count == 0 { b"[]\n" } else { b"]\n" }),
                Layout::Csv(table) => table.write(file),
            }
        })?;
        Ok(count)
    }
}

fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

/// A temporary file on the same disk as `path`.
fn draft_of(path: &Path) -> Result<File, Error> {
    let folder = safekeep::check_writable(path)?.with_file_name("");
    fs::create_dir_all(&folder)
        .and_then(|()| tempfile::tempfile_in(folder))
        .map_err(Error::io(path))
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
    safekeep::protect_inputs([out], crate::files(path, options))?;
    let samples = crate::open(path, options)?;
    let mut writer = Writer::create(out, format)?;
    let skipped = samples.visit(on_event, |sample| writer.write(&sample))?;
    if writer.count == 0 {
        return Err(Error::file(path, "no sample could be read, so nothing was written"));
    }
    Ok(Converted { samples: writer.finish()?, skipped })
}
