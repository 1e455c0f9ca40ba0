//! Turns what any reader found into samples, so that every format is understood and checked alike.

mod choices;
mod columns;
mod conversation;
mod field;
mod option_objects;
mod picture;
mod unused;
mod values;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

pub(crate) use self::choices::split_question;
use self::choices::{Count, Options};
use self::columns::{Columns, Found};
pub use self::field::Field;
pub(crate) use self::field::{fold, is_known_heading, may_name_pictures, option_label};
pub(crate) use self::picture::MAX_NAME_BYTES;
pub(crate) use self::values::list_literal;
use crate::{Error, Picture, Place, ReadOptions, Sample};

/// The key that holds the version of our own format. Without it a record is of version 1.
const VERSION_KEY: &str = "roadvqa_format";
const VERSION: u64 = 1;

/// The column in which a table keeps, as one JSON object, the keys that cannot have their own.
pub(crate) const EXTRA_COLUMN: &str = "extra_json";

/// Each exchange of a conversation is a sample that keeps those before it, so only so many.
const MAX_HISTORY: usize = 32;
const MAX_WARNINGS: usize = 12;

/// Named values from one place in a file.
pub(crate) struct Record {
    pub(crate) place: Place,
    pub(crate) values: Map<String, Value>,
    /// Whether the names are a table's headings, which people word more freely than JSON keys.
    pub(crate) is_row: bool,
    /// Pictures that a reader told by their type, each with its column.
    pub(crate) pictures: Vec<(String, Picture)>,
    /// The folder that paths start from, where the format has a rule of its own.
    pub(crate) root: Option<PathBuf>,
}

impl Record {
    pub(crate) fn object(place: Place, values: Map<String, Value>) -> Self {
        Self { place, values, is_row: false, pictures: Vec::new(), root: None }
    }

    pub(crate) fn row(place: Place, values: Map<String, Value>) -> Self {
        Self { is_row: true, ..Self::object(place, values) }
    }

    pub(crate) fn set(&mut self, field: Field, value: impl Into<Value>) {
        self.values.insert(field.name().to_owned(), value.into());
    }
}

/// Builds the samples of one dataset, record by record.
pub(crate) struct Builder {
    options: ReadOptions,
    columns: Columns,
    position: u64,
    /// Of the columns that were not used, so far.
    pub(crate) warnings: Vec<String>,
}

impl Builder {
    pub(crate) fn new(options: ReadOptions) -> Self {
        Self { columns: Columns::new(&options.columns), options, position: 0, warnings: Vec::new() }
    }

    /// Counts a record that could not be read, so that mending it renames no other sample.
    pub(crate) fn skip(&mut self) {
        self.position += 1;
    }

    /// The mapped columns that no record has had.
    pub(crate) fn unseen_columns(&self) -> Vec<&str> {
        self.columns.unseen()
    }

    /// One sample, or one for each exchange of a conversation.
    pub(crate) fn build(&mut self, mut record: Record) -> Result<Vec<Sample>, Error> {
        self.position += 1;
        let place = record.place.clone();
        let invalid = |reason| place.error(reason);

        check_version(&record.values).map_err(invalid)?;
        let mut found = self.columns.sort(&mut record).map_err(invalid)?;
        let mut shared = self.labels(&mut found).map_err(invalid)?;
        let questions = questions(&mut found).map_err(invalid)?;
        self.add_media(&mut shared, &mut found, record).map_err(invalid)?;
        let count = Count { given: self.options.first_option, implied: found.first_option };
        shared.extra = found.into_extra().map_err(invalid)?;

        let mut samples = vec![shared; questions.len()];
        let is_dialogue = samples.len() > 1;
        let mut history = Vec::new();
        for (number, (sample, question)) in (1..).zip(samples.iter_mut().zip(questions)) {
            if !history.is_empty() {
                let latest = &history[history.len().saturating_sub(MAX_HISTORY)..];
                sample.extra.insert(Sample::HISTORY.to_owned(), latest.into());
            }
            history.push(question.exchange);
            if is_dialogue {
                sample.scene.get_or_insert_with(|| sample.id.clone());
                sample.id = format!("{}#{number}", sample.id);
            }
            sample.question = question.text;
            (sample.options, sample.answers) =
                question.options.resolve(question.answers, count).map_err(|reason| {
                    Error::Answer { place: place.clone(), id: sample.id.clone(), reason }
                })?;
        }
        for warning in unused::warnings(&samples[0]) {
            if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        Ok(samples)
    }

    fn labels(&self, found: &mut Found) -> Result<Sample, String> {
        let mut sample = Sample {
            id: found.label(Field::Id)?.unwrap_or_else(|| self.position.to_string()),
            hint: found.label(Field::Hint)?,
            task: found.label(Field::Task)?.or_else(|| self.options.default_task.clone()),
            category: found.label(Field::Category)?,
            scene: found.label(Field::Scene)?,
            ..Sample::default()
        };
        if let Some(benchmark) = self.options.benchmark {
            benchmark.relabel(&mut sample);
        }
        Ok(sample)
    }

    fn add_media(
        &self,
        sample: &mut Sample,
        found: &mut Found,
        record: Record,
    ) -> Result<(), String> {
        let root = record.root.as_deref().or(self.options.image_root.as_deref());
        let root = root.or(record.place.file.parent()).unwrap_or(Path::new(""));

        for (_, picture) in record.pictures {
            sample.images.push(match picture {
                Picture::File(path) => picture::from_text(&path.to_string_lossy(), root)?,
                embedded => embedded,
            });
        }
        for text in found.list(Field::Images)? {
            sample.images.push(picture::from_text(text.trim(), root)?);
        }
        let video = found.label(Field::Video)?;
        sample.video = video.map(|text| picture::path(&text, root)).transpose()?;
        sample.regions = values::regions(found.take(Field::Regions))?;
        Ok(())
    }
}

/// A question as it was written, before its answers are matched to its options.
struct Question {
    text: String,
    options: Options,
    answers: Vec<String>,
    /// In a conversation: what was asked and what was replied, as they were written.
    exchange: Value,
}

fn questions(found: &mut Found) -> Result<Vec<Question>, String> {
    option_objects::unpack(found)?;
    let options = Options::new(found.take_all(Field::Options))?;
    let answers = found.list(Field::Answers)?;

    let turns = found.take(Field::Conversations);
    if turns.is_null() {
        let text = values::text(found.take(Field::Question), Field::Question)?;
        let text = text.ok_or_else(|| found.why_no_question())?;
        return Ok(vec![Question { text, options, answers, exchange: Value::Null }]);
    }

    let mut questions = conversation::read(turns, found)?;
    // Keys beside a lone exchange say more than its turns can, such as several references.
    if let [question] = &mut questions[..] {
        if !options.is_empty() {
            question.options = options;
        }
        if !answers.is_empty() {
            question.answers = answers;
        }
    }
    Ok(questions)
}

fn check_version(values: &Map<String, Value>) -> Result<(), String> {
    match values.get(VERSION_KEY) {
        Some(version) if *version != VERSION => Err(format!(
            "it is in version {version} of the sample format, and this program reads version \
             {VERSION}; upgrade it"
        )),
        _ => Ok(()),
    }
}
