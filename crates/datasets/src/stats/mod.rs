//! The figures with which papers describe a dataset.

mod page;
mod words;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde::Serialize;
use serde::ser::SerializeStruct;

use self::words::Vocabulary;
use crate::{Error, Event, Kind, Picture, ReadOptions, Sample};

/// Counts, lengths and frequent words. [`to_html`](Self::to_html) plots them.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The figures of all samples together.
    #[serde(flatten)]
    pub overall: Group,
    /// The same for each task.
    pub by_task: BTreeMap<String, Group>,
    /// The samples in each category.
    pub by_category: BTreeMap<String, u64>,
    /// The bad records left out.
    pub skipped: u64,
    /// The samples that have no answer.
    pub unanswered: u64,
    /// The different pictures: by path, or by content where they are embedded.
    pub pictures: usize,
    /// The different videos, by path.
    pub videos: usize,
    /// The different scenes.
    pub scenes: usize,
    /// How often each letter is right.
    pub right_letters: BTreeMap<String, u64>,
    /// The 100 commonest words in questions, without English function words, commonest first.
    pub frequent_question_words: Vec<(String, u64)>,
    /// The same for the answers to open questions.
    pub frequent_answer_words: Vec<(String, u64)>,
    /// How many samples have each key that is no field.
    pub other_keys: BTreeMap<String, u64>,
}

/// The figures of some samples.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// How many there are.
    pub samples: u64,
    /// How many there are of each kind.
    pub by_kind: BTreeMap<Kind, u64>,
    /// The length of each question.
    pub question_words: Lengths,
    /// The length of each option.
    pub option_words: Lengths,
    /// The length of each reference answer to an open question.
    pub answer_words: Lengths,
}

/// How long some texts are, in words as Unicode bounds them: each Chinese character is one.
#[derive(Debug, Default)]
pub struct Lengths(BTreeMap<usize, u64>);

/// Works out a dataset's statistics. It opens no picture.
pub fn stats(
    path: &Path,
    options: &ReadOptions,
    on_event: &mut dyn FnMut(Event),
) -> Result<Stats, Error> {
    let mut tally = Tally::default();
    let skipped = crate::open(path, options)?.visit(on_event, |sample| {
        tally.add(sample);
        Ok(())
    })?;
    Ok(Stats {
        skipped,
        pictures: tally.pictures.len(),
        videos: tally.videos.len(),
        scenes: tally.scenes.len(),
        frequent_question_words: tally.question_words.commonest(),
        frequent_answer_words: tally.answer_words.commonest(),
        ..tally.stats
    })
}

#[derive(Default)]
struct Tally {
    stats: Stats,
    pictures: HashSet<blake3::Hash>,
    videos: HashSet<std::path::PathBuf>,
    scenes: HashSet<String>,
    question_words: Vocabulary,
    answer_words: Vocabulary,
}

impl Tally {
    fn add(&mut self, sample: Sample) {
        let kind = sample.kind();
        let (references, right_letters) = if kind == Kind::Open {
            (sample.answers, Vec::new())
        } else {
            (Vec::new(), sample.answers)
        };
        let question = self.question_words.add(&sample.question);
        let options: Vec<_> = sample.options.iter().map(|option| words::count(option)).collect();
        let answers: Vec<_> = references.iter().map(|text| self.answer_words.add(text)).collect();

        let stats = &mut self.stats;
        let task = sample.task.map(|task| stats.by_task.entry(task).or_default());
        for group in task.into_iter().chain([&mut stats.overall]) {
            group.samples += 1;
            count(&mut group.by_kind, [kind]);
            count(&mut group.question_words.0, [question]);
            count(&mut group.option_words.0, options.iter().copied());
            count(&mut group.answer_words.0, answers.iter().copied());
        }
        stats.unanswered += u64::from(references.is_empty() && right_letters.is_empty());
        count(&mut stats.by_category, sample.category);
        count(&mut stats.right_letters, right_letters);
        count(&mut stats.other_keys, sample.extra.into_iter().map(|(key, _)| key));

        self.videos.extend(sample.video);
        self.scenes.extend(sample.scene);
        self.pictures.extend(sample.images.iter().map(|picture| match picture {
            Picture::File(path) => blake3::hash(path.as_os_str().as_encoded_bytes()),
            Picture::Embedded(bytes) => blake3::hash(bytes),
        }));
    }
}

fn count<K: Ord>(counts: &mut BTreeMap<K, u64>, keys: impl IntoIterator<Item = K>) {
    for key in keys {
        *counts.entry(key).or_default() += 1;
    }
}

impl Lengths {
    /// How many texts have each length.
    pub fn histogram(&self) -> &BTreeMap<usize, u64> {
        &self.0
    }

    /// How many texts there are.
    pub fn count(&self) -> u64 {
        self.0.values().sum()
    }

    /// The mean length, or `None` if there are no texts.
    pub fn mean(&self) -> Option<f64> {
        let words: u64 = self.0.iter().map(|(&length, texts)| length as u64 * texts).sum();
        (!self.0.is_empty()).then(|| words as f64 / self.count() as f64)
    }

    /// The least length that this share of the texts stay within: 0.5 for the median, 1 for the
    /// longest. `None` if there are no texts.
    pub fn quantile(&self, share: f64) -> Option<usize> {
        let needed = share * self.count() as f64;
        let mut seen = 0;
        let reached = self.0.iter().find(|&(_, texts)| {
            seen += texts;
            seen as f64 >= needed
        });
        reached.map(|(&length, _)| length)
    }
}

impl Serialize for Lengths {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Lengths", 5)?;
        fields.serialize_field("count", &self.count())?;
        fields.serialize_field("mean", &self.mean())?;
        fields.serialize_field("median", &self.quantile(0.5))?;
        fields.serialize_field("max", &self.quantile(1.0))?;
        fields.serialize_field("histogram", &self.0)?;
        fields.end()
    }
}
