//! Decides which of a record's values is which field.

use serde_json::{Map, Value};

use super::field::{Label, OPTION_WORDS, is_numbered_image, may_name_pictures, option_label};
use super::{EXTRA_COLUMN, Field, Record, fold, values};
use crate::error::quoted_list;

/// The user's mapping, applied before the usual names.
pub(super) struct Columns(Vec<Mapped>);

struct Mapped {
    field: Field,
    name: String,
    seen: bool,
}

/// A record's values, sorted into fields and the rest.
pub(super) struct Found {
    fields: Vec<(Field, Value)>,
    rest: Vec<Entry>,
    is_row: bool,
    /// The number of the first option, where the headings leave no doubt of it.
    pub(super) first_option: Option<usize>,
}

struct Entry {
    name: String,
    folded: String,
    value: Value,
}

impl Columns {
    pub(super) fn new(mapping: &[(Field, String)]) -> Self {
        let unseen = |(field, name): &(Field, String)| Mapped {
            field: *field,
            name: name.clone(),
            seen: false,
        };
        Self(mapping.iter().map(unseen).collect())
    }

    pub(super) fn unseen(&self) -> Vec<&str> {
        self.0.iter().filter(|mapped| !mapped.seen).map(|mapped| mapped.name.as_str()).collect()
    }

    /// Moves the values out of `record`, and leaves it the typed pictures that are wanted.
    pub(super) fn sort(&mut self, record: &mut Record) -> Result<Found, String> {
        let entries = std::mem::take(&mut record.values).into_iter();
        let rest = entries.map(|(name, value)| Entry { folded: fold(&name), name, value });
        let mut found = Found {
            fields: Vec::new(),
            rest: rest.collect(),
            is_row: record.is_row,
            first_option: None,
        };

        for mapped in &mut self.0 {
            let value = found.look_up(&mapped.name);
            mapped.seen |= value.is_some();
            found.fields.push((mapped.field, value.unwrap_or_default()));
        }
        found.rest.retain(|entry| !self.0.iter().any(|mapped| entry.is_called(&mapped.name)));
        if found.has(Field::Images) {
            record.pictures.retain(|(column, _)| self.maps(Field::Images, column));
        } else if !record.pictures.is_empty() {
            found.fields.push((Field::Images, Value::Null));
        }

        for &field in Field::ALL {
            let is_settled = match field {
                Field::Question | Field::Conversations => {
                    found.has(Field::Question) || found.has(Field::Conversations)
                }
                _ => found.has(field),
            };
            if !is_settled {
                found.claim(field);
            }
            if !field.holds_list() && found.values(field).count() > 1 {
                return Err(format!("{field} is mapped to several columns, and takes one"));
            }
        }
        Ok(found)
    }

    fn maps(&self, field: Field, column: &str) -> bool {
        self.0.iter().any(|mapped| mapped.field == field && fold(&mapped.name) == fold(column))
    }
}

impl Entry {
    fn is_called(&self, name: &str) -> bool {
        self.name == name || (!self.folded.is_empty() && self.folded == fold(name))
    }
}

impl Found {
    /// The field's values, one for each column that held it.
    pub(super) fn take_all(&mut self, field: Field) -> Vec<Value> {
        let values = self.fields.iter_mut().filter(|(held, _)| *held == field);
        values.map(|(_, value)| value.take()).collect()
    }

    pub(super) fn take(&mut self, field: Field) -> Value {
        self.take_all(field).pop().unwrap_or_default()
    }

    /// The field as one trimmed text.
    pub(super) fn label(&mut self, field: Field) -> Result<Option<String>, String> {
        Ok(values::text(self.take(field), field)?.map(|text| text.trim().to_owned()))
    }

    /// The field as texts, without the empty ones.
    pub(super) fn list(&mut self, field: Field) -> Result<Vec<String>, String> {
        let mut texts = Vec::new();
        for value in self.take_all(field) {
            texts.extend(values::list(value, field)?.into_iter().flatten());
        }
        Ok(texts)
    }

    pub(super) fn add(&mut self, field: Field, value: Value) {
        self.fields.push((field, value));
    }

    /// The field's value, if one column held it.
    pub(super) fn only(&mut self, field: Field) -> Option<&mut Value> {
        let mut values = self.fields.iter_mut().filter(|(held, _)| *held == field);
        values.next().filter(|_| values.next().is_none()).map(|(_, value)| value)
    }

    pub(super) fn set(&mut self, field: Field, value: Value) {
        self.fields.retain(|(held, _)| *held != field);
        self.add(field, value);
    }

    pub(super) fn add_extra(&mut self, name: &str, value: Value) {
        self.rest.push(Entry { name: name.to_owned(), folded: fold(name), value });
    }

    /// What no field took. A key that lost its usual meaning to the mapping is renamed.
    pub(super) fn into_extra(self) -> Result<Map<String, Value>, String> {
        let mut extra = Map::new();
        for Entry { name, value, .. } in self.rest {
            let clashes = |field: &Field| *field != Field::Conversations && field.name() == name;
            match value {
                Value::Null if self.is_row => {}
                Value::String(cell) if self.is_row && name == EXTRA_COLUMN => {
                    let keys: Map<_, _> = serde_json::from_str(&cell)
                        .map_err(|cause| format!("{name} is not a JSON object: {cause}"))?;
                    extra.extend(keys);
                }
                value if Field::ALL.iter().any(clashes) => {
                    extra.insert(format!("original_{name}"), value);
                }
                value => {
                    extra.insert(name, value);
                }
            }
        }
        Ok(extra)
    }

    pub(super) fn why_no_question(&self) -> String {
        if self.has(Field::Question) || self.has(Field::Conversations) {
            return "the question is empty".to_owned();
        }
        let others = quoted_list(self.rest.iter().map(|entry| &entry.name));
        format!(
            "there is no \"question\" or \"conversations\"; if one of the other keys ({others}) \
             holds it, say which with --column question=NAME"
        )
    }

    fn values(&self, field: Field) -> impl Iterator<Item = &Value> {
        self.fields.iter().filter(move |(held, _)| *held == field).map(|(_, value)| value)
    }

    fn has(&self, field: Field) -> bool {
        self.values(field).next().is_some()
    }

    /// The value of a column, or of a nested key written as `outer.inner`.
    fn look_up(&self, name: &str) -> Option<Value> {
        let column = |name: &str| {
            let exact = self.rest.iter().find(|entry| entry.name == name);
            exact.or_else(|| self.rest.iter().find(|entry| entry.is_called(name)))
        };
        if let Some(entry) = column(name) {
            return Some(entry.value.clone());
        }
        let (outer, inner) = name.split_once('.')?;
        column(outer)?.value.pointer(&format!("/{}", inner.replace('.', "/"))).cloned()
    }

    /// Takes the value that goes by one of the field's usual names.
    fn claim(&mut self, field: Field) {
        let count = if self.is_row { usize::MAX } else { field.keys().len() };
        let exact = self.rest.iter().position(|entry| entry.name == field.name());
        let named = field
            .headings()
            .take(count)
            .filter_map(|heading| self.rest.iter().position(|entry| entry.folded == heading));
        let mut candidates = exact.into_iter().chain(named);
        // VLMEvalKit fills either `image` or `image_path`, row by row.
        let any_filled = self.is_row && field == Field::Images;
        let best = candidates.find(|&index| !(any_filled && self.rest[index].value.is_null()));

        match best {
            Some(index) => self.fields.push((field, self.rest.remove(index).value)),
            None if field == Field::Options => self.claim_labelled_options(),
            None if field == Field::Images => {
                let shows = |entry: &mut Entry| {
                    may_name_pictures(&entry.folded)
                        && !is_url(&entry.value)
                        && values::names_pictures(&entry.value)
                };
                self.fields.extend(
                    self.rest.extract_if(.., shows).take(1).map(|entry| (field, entry.value)),
                );
            }
            None => {}
        }
        if any_filled {
            let numbered = self.rest.extract_if(.., |entry| is_numbered_image(&entry.folded));
            self.fields.extend(numbered.map(|entry| (field, entry.value)));
        }
    }

    /// Takes columns A, B and so on, or `option0`, `option1` and so on, for as long as they run unbroken.
    fn claim_labelled_options(&mut self) {
        let is_answer =
            |entry: &Entry| Field::Answers.headings().any(|heading| entry.folded == heading);
        let has_answer = self.has(Field::Answers) || self.rest.iter().any(is_answer);
        let index_of = |found: &Self, word: &str, label: Label| {
            found.rest.iter().position(|entry| {
                let is_capital = matches!(entry.name.as_bytes(), [b'A'..=b'Z']);
                (found.is_row || is_capital || !word.is_empty())
                    && option_label(&entry.folded) == Some((word, label))
            })
        };
        if self.rest.iter().all(|entry| option_label(&entry.folded).is_none()) {
            return;
        }
        let series: [fn(usize) -> Label; 3] =
            [Label::Letter, Label::Number, |position| Label::Number(position + 1)];
        for (word, label) in
            OPTION_WORDS.into_iter().flat_map(|word| series.map(|label| (word, label)))
        {
            // Without a column that says which is right, numbered answers may as well be references.
            let are_answers =
                matches!((word, label(0)), ("answer" | "ans" | "a", Label::Number(_)));
            if (0..2).any(|position| index_of(self, word, label(position)).is_none())
                || are_answers && !has_answer
            {
                continue;
            }
            self.first_option = match label(0) {
                Label::Number(first) if first == 0 || word.starts_with("ans") => Some(first),
                _ => None,
            };
            for position in 0.. {
                let Some(index) = index_of(self, word, label(position)) else { return };
                self.fields.push((Field::Options, self.rest.remove(index).value));
            }
        }
    }
}

fn is_url(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.contains("://"))
}
