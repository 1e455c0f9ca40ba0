//! What questions are made from: pictures, clips, passages, and test papers that have questions already.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use datasets::{Picture, Sample};
use kg_rag::Paragraph;
use safekeep::Digest;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::prompts::Source;
use crate::{Error, paper};

const PICTURES: [&str; 9] = ["bmp", "gif", "jpeg", "jpg", "png", "ppm", "tif", "tiff", "webp"];
pub(crate) const CLIPS: [&str; 13] =
    ["avi", "flv", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "mts", "ogv", "ts", "webm", "wmv"];
const DOCUMENTS: [&str; 7] = ["docx", "htm", "html", "markdown", "md", "pdf", "txt"];
/// A passage is about a paragraph: enough for a question, and little enough for a small model.
const PASSAGE_WORDS: std::ops::Range<usize> = 15..90;

/// The pictures, clips and documents under some paths.
#[derive(Debug, Default)]
pub struct Material {
    pub(crate) subjects: Vec<Subject>,
    /// Every file that was read, or will be.
    files: Vec<PathBuf>,
    ready: Vec<Sample>,
    problems: Vec<String>,
    /// The files of no kind that is read.
    others: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Subject {
    /// The path from the folder that was named, with a passage's number.
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) content: Content,
    digest: OnceLock<Digest>,
}

#[derive(Debug)]
pub(crate) enum Content {
    Picture,
    Clip,
    Passage { heading: String, page: Option<u32>, text: String },
}

pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| extensions.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

impl Material {
    /// Looks through files and folders. A document is a test paper if it has numbered questions with options and
    /// answers, or if `all_are_papers`. In a folder with pictures or clips, `SOURCE` and `README` files are passed over.
    pub fn open(paths: &[impl AsRef<Path>], all_are_papers: bool) -> Result<Self, Error> {
        let mut material = Self::default();
        let roots: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
        let folder_of =
            |root: &&Path| if root.is_dir() { root.to_path_buf() } else { root.with_file_name("") };
        let folders: Vec<PathBuf> = roots.iter().map(folder_of).collect();
        for &root in &roots {
            root.metadata().map_err(|error| Error::file(root, error))?;
            let is_visible = |entry: &walkdir::DirEntry| {
                entry.depth() == 0
                    || !matches!(
                        entry.file_name().as_encoded_bytes(),
                        [b'.', ..] | [b'~', b'$', ..]
                    )
            };
            let mut walk = WalkDir::new(root)
                .follow_links(true)
                .sort_by_file_name()
                .into_iter()
                .filter_entry(is_visible);
            while let Some(entry) = walk.next() {
                match entry {
                    Ok(entry)
                        if entry.path_is_symlink()
                            && !safekeep::is_inside(entry.path(), &roots) =>
                    {
                        if entry.file_type().is_dir() {
                            walk.skip_current_dir();
                        }
                        let link = entry.path().display();
                        material.problems.push(format!("{link} leads out of what was named, and is left out; name it too if it is meant"));
                    }
                    Ok(entry) if entry.file_type().is_file() => {
                        material.add(entry.path(), root, &folders, all_are_papers)
                    }
                    Ok(_) => {}
                    Err(error) => material.problems.push(error.to_string()),
                }
            }
        }
        if material.subjects.iter().any(|subject| subject.source() != Source::Document) {
            let is_note = |subject: &Subject| {
                subject.path.file_stem().is_some_and(|stem| stem == "SOURCE" || stem == "README")
            };
            material
                .subjects
                .retain(|subject| subject.source() != Source::Document || !is_note(subject));
        }
        if let [first, rest @ ..] = &material.others[..] {
            let more =
                if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            material.problems.push(format!(
                "{first}{more}: left out, as they are no pictures, clips or documents"
            ));
        }
        Ok(material)
    }

    /// Whether there is anything but test papers, and so work for a model.
    pub fn needs_model(&self) -> bool {
        !self.subjects.is_empty()
    }

    /// The files that it is made from.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The questions of the test papers.
    pub fn paper_samples(&self) -> &[Sample] {
        &self.ready
    }

    /// The files that could not be read, and the questions of papers that could not, each with its page.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    fn add(&mut self, path: &Path, root: &Path, folders: &[PathBuf], is_paper: bool) {
        let within = path.strip_prefix(root).ok().filter(|within| *within != Path::new(""));
        let name = within
            .unwrap_or(path.file_name().unwrap_or_default().as_ref())
            .display()
            .to_string()
            .replace('\\', "/");
        let subject = |name, content| Subject {
            name,
            path: path.to_owned(),
            content,
            digest: OnceLock::new(),
        };
        if path == root
            || [&PICTURES[..], &CLIPS, &DOCUMENTS].iter().any(|kind| has_extension(path, kind))
        {
            self.files.push(path.to_owned());
        }
        if has_extension(path, &PICTURES) {
            self.subjects.push(subject(name, Content::Picture));
        } else if has_extension(path, &CLIPS) {
            self.subjects.push(subject(name, Content::Clip));
        } else if let Err(unread) = vlm_api::Image::check_name(path) {
            self.problems.push(unread.to_string());
        } else if has_extension(path, &DOCUMENTS) || path == root {
            let paragraphs = match kg_rag::paragraphs(path, folders) {
                Ok(paragraphs) => paragraphs,
                Err(error) => return self.problems.push(error.to_string()),
            };
            let paper = paper::parse(&name, &paragraphs);
            if is_paper || paper.is_one {
                self.ready.extend(paper.samples);
                self.problems.extend(
                    paper.problems.iter().map(|problem| format!("{}{problem}", path.display())),
                );
            } else {
                let numbered = passages(&paragraphs).into_iter().zip(1..);
                self.subjects.extend(
                    numbered.map(|(passage, number)| subject(format!("{name}#{number}"), passage)),
                );
            }
        } else {
            self.others.push(path.display().to_string());
        }
    }
}

/// Runs of paragraphs under one heading. An item of a list stays with what leads in to it.
fn passages(paragraphs: &[Paragraph]) -> Vec<Content> {
    let count = |text: &str| text.split_whitespace().count();
    let (mut found, mut heading, mut run) = (Vec::new(), "", Vec::<&Paragraph>::new());
    for next in paragraphs.iter().map(Some).chain([None]) {
        let words: usize = run.iter().map(|paragraph| count(&paragraph.text)).sum();
        let is_full = |next: &Paragraph| {
            words + count(&next.text) > PASSAGE_WORDS.end * if next.depth > 0 { 2 } else { 1 }
        };
        if next.is_none_or(|next| next.is_heading || is_full(next)) {
            if words >= PASSAGE_WORDS.start {
                let lines = run.iter().map(|paragraph| {
                    paragraph
                        .text
                        .split_whitespace()
                        .take(4 * PASSAGE_WORDS.end)
                        .collect::<Vec<_>>()
                        .join(" ")
                });
                found.push(Content::Passage {
                    heading: heading.to_owned(),
                    page: run[0].page,
                    text: lines.collect::<Vec<_>>().join("\n"),
                });
            }
            run.clear();
        }
        match next {
            Some(next) if next.is_heading => heading = &next.text,
            next => run.extend(next),
        }
    }
    found
}

impl Subject {
    /// A hash of what the model is shown.
    pub(crate) fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| match &self.content {
            Content::Passage { text, .. } => Digest::of(text),
            Content::Picture | Content::Clip => Digest::of_file(&self.path).unwrap_or_default(),
        })
    }

    pub(crate) fn source(&self) -> Source {
        match self.content {
            Content::Picture => Source::Picture,
            Content::Clip => Source::Clip,
            Content::Passage { .. } => Source::Document,
        }
    }

    /// A sample that has this subject's media and source, and no question yet.
    pub(crate) fn sample(&self, id: String) -> Sample {
        let mut sample = Sample::new(id, "");
        let mut source = json!({"file": self.name});
        match &self.content {
            Content::Picture => sample.images.push(Picture::File(self.path.clone())),
            Content::Clip => sample.video = Some(self.path.clone()),
            Content::Passage { heading, page, text } => {
                let file = self.name.rsplit_once('#').map(|(file, _)| file);
                source = json!({"file": file, "page": page, "heading": heading, "text": text});
            }
        }
        sample.scene = Some(self.name.clone());
        sample.extra.extend([("source".into(), source), ("reviewed".into(), Value::Bool(false))]);
        sample
    }
}
