//! Entities, relations and keywords from a language model, for those who have a good one.

use std::fmt;
use std::path::PathBuf;

use safekeep::{Digest, cache};
use vlm_api::{Error, GenerateOptions, Prompt, Vlm};

use crate::analyse::{Analysis, Mention, Passage, phrases};
use crate::words;

const RELATIONS_REQUEST: &str = "List the facts in the text above, one on each line, as\n\
    subject | relation | object\nCopy each subject and object from the text, in at most four words.";
const KEYWORDS_REQUEST: &str =
    "List the key words and phrases of the question above, separated by commas.";
/// The words that the model reads at once.
const WINDOW_WORDS: usize = 200;
const MAX_NAME_WORDS: usize = 6;
const MAX_KEYWORDS: usize = 8;

/// Has any [`Vlm`] extract entities and relations from documents, and keywords from questions.
///
/// What it finds is added to what is found without a model, and only if the text really holds it.
/// Replies are kept in a folder, by the model's identity and the text, so that nothing is asked twice.
///
/// ```no_run
/// # fn index(index: &mut kg_rag::Index, model: &dyn vlm_api::Vlm, embedder: &dyn vlm_api::Embedder) -> Result<(), kg_rag::Error> {
/// let extractor = kg_rag::Extractor::new(model, "extractions");
/// let mut options = kg_rag::AddOptions::default();
/// options.extractor = Some(&extractor);
/// index.add_with(["rules"], embedder, &options, &mut |_progress| {})?;
/// # Ok(()) }
/// ```
pub struct Extractor<'a> {
    model: &'a dyn Vlm,
    cache: PathBuf,
}

/// How many lines of the model's replies were relations of the text, and how many were not.
#[derive(Default)]
pub(crate) struct Tally {
    kept: usize,
    dropped: usize,
}

impl<'a> Extractor<'a> {
    /// `cache` is made when it is first needed.
    pub fn new(model: &'a dyn Vlm, cache: impl Into<PathBuf>) -> Self {
        Self { model, cache: cache.into() }
    }

    pub(crate) fn digest(&self) -> Digest {
        self.model.identity().digest()
    }

    /// The keywords of a question, for [`Query::keywords`](crate::Query::keywords).
    pub fn keywords(&self, question: &str) -> Result<Vec<String>, Error> {
        let reply = self.ask(question, KEYWORDS_REQUEST, 48)?;
        let keywords = reply.split([',', ';', '\n']).filter_map(name);
        Ok(keywords.take(MAX_KEYWORDS).collect())
    }

    pub(crate) fn enrich(
        &self,
        analysis: &mut Analysis,
        on_progress: &mut dyn FnMut(f64),
    ) -> Result<Tally, Error> {
        let (mut tally, count) = (Tally::default(), analysis.passages.len());
        let mut start = 0;
        for chunk in &analysis.chunks {
            while start < chunk.passages.end {
                on_progress(start as f64 / count as f64);
                let (mut end, mut text) = (start, String::new());
                while end < chunk.passages.end && words::count(&text) < WINDOW_WORDS {
                    text.extend([&analysis.passages[end].prose, "\n"]);
                    end += 1;
                }
                let reply = self.ask(&text, RELATIONS_REQUEST, 384)?;
                for line in reply.lines().filter(|line| line.contains(char::is_alphanumeric)) {
                    let is_kept = relate(line, &mut analysis.passages[start..end]).is_some();
                    *if is_kept { &mut tally.kept } else { &mut tally.dropped } += 1;
                }
                start = end;
            }
        }
        Ok(tally)
    }

    fn ask(&self, text: &str, request: &str, max_tokens: usize) -> Result<String, Error> {
        let prompt = format!("{}\n\n{request}", text.trim());
        let file = self.cache.join(self.digest().and(&prompt).to_string());
        if let Some(reply) = cache::read(&file).and_then(|bytes| String::from_utf8(bytes).ok()) {
            return Ok(reply);
        }
        let options = GenerateOptions::default().with_max_tokens(max_tokens);
        let reply = self.model.generate(&Prompt::new().text(prompt), &options)?.text;
        if !reply.trim().is_empty() {
            cache::write(&file, reply.as_bytes()).map_err(Error::other)?;
        }
        Ok(reply)
    }
}

/// Adds the relation on a line to the first passage that has both its ends.
fn relate(line: &str, passages: &mut [Passage]) -> Option<()> {
    let parts: Vec<String> = line.split('|').filter_map(name).collect();
    let [subject, relation, object] = <[String; 3]>::try_from(parts).ok()?;
    let ends = [&subject, &object].map(|end| words::terms(end));
    let passage = passages.iter_mut().find(|passage| {
        let terms = words::terms(&format!("{} {}", passage.context, passage.prose));
        ends.iter().all(|end| !end.is_empty() && end.iter().all(|term| terms.contains(term)))
    })?;
    for (entity, relation) in [(subject, String::new()), (object, relation)] {
        passage.mentions.push(Mention { entity, span: passage.span.clone(), relation });
    }
    Some(())
}

/// A short name, without the numbering or quotes around it.
fn name(text: &str) -> Option<String> {
    let text =
        text.trim_start().trim_start_matches(char::is_numeric).strip_prefix(". ").unwrap_or(text);
    let name = phrases::name(text.trim_matches(|c: char| !c.is_alphanumeric()));
    (1..=MAX_NAME_WORDS).contains(&words::count(&name)).then_some(name)
}

impl Tally {
    pub(crate) fn warning(&self) -> Option<String> {
        let Self { kept, dropped } = self;
        (*dropped > 0 || *kept == 0).then(|| {
            format!("the model gave {kept} relations that the text holds, and {dropped} other lines were dropped")
        })
    }
}

impl fmt::Debug for Extractor<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Extractor")
            .field("model", &self.model.name())
            .field("cache", &self.cache)
            .finish()
    }
}
