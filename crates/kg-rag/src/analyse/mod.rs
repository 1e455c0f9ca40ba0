//! From a reader's blocks to a document's share of the graph. No model is needed.

pub(crate) mod phrases;
pub(crate) mod references;
mod sections;
mod sentences;

use std::ops::Range;

use inner_loops::figures::Drawing;

use crate::error::Unreadable;
use crate::read::Content;

/// Raised whenever reading or analysis changes, so that the next update redoes every document.
pub(crate) const VERSION: u32 = 3;

/// Everything that the index keeps of one document, but for vectors.
#[derive(Default)]
pub(crate) struct Analysis {
    pub passages: Vec<Passage>,
    pub chunks: Vec<Chunk>,
    pub figures: Vec<Figure>,
}

/// A sentence, an item of a list or a row of a table: the unit that is ranked and cited.
pub(crate) struct Passage {
    pub page: Option<u32>,
    /// Its place in the file.
    pub span: Range<usize>,
    pub text: String,
    /// The document's text from the passage before it to this one, within a section.
    pub gap: String,
    /// The text without markup.
    pub prose: String,
    /// The headings and lead-ins that tell what it is about.
    pub context: String,
    /// The passage without which it would be misread: the lead-in of a list, the head of a table.
    pub lead: Option<usize>,
    pub mentions: Vec<Mention>,
    /// The names of the sections that it refers to, as in [`Chunk::names`].
    pub references: Vec<String>,
}

impl Passage {
    pub(crate) fn text_to_embed(&self) -> String {
        format!("{} {}", self.context, self.prose)
    }
}

pub(crate) struct Mention {
    /// The entity as it is spelt here, in lower case.
    pub entity: String,
    /// Its place in the file.
    pub span: Range<usize>,
    /// How the mention before it stands to this one. Empty if they are not related.
    pub relation: String,
}

/// A section, or a part of a long one.
pub(crate) struct Chunk {
    pub heading: String,
    pub passages: Range<usize>,
    /// What references call it: `guide.md#parking`, or a label such as `articl 12`.
    pub names: Vec<String>,
}

pub(crate) struct Figure {
    pub path: String,
    pub caption: String,
    /// Its caption, or else the passage nearest to it.
    pub passage: usize,
    /// The address by which the document links to it, unless it is embedded.
    pub address: Option<String>,
    /// A hash of the file at that address, if there is one.
    pub digest: Option<[u8; 32]>,
    pub drawing: Option<Drawing>,
}

/// Analyses the document called `name`.
pub(crate) fn analyse(name: &str, content: &Content) -> Result<Analysis, Unreadable> {
    let analysis = sections::split(name, content);
    if analysis.passages.is_empty() { Err(Unreadable::NoText) } else { Ok(analysis) }
}
