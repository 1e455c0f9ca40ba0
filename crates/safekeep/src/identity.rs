use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::Digest;

/// Everything that decides what a model gives, as named facts: digests of its files, and its settings.
///
/// Two models of one identity are the same, whatever their names. A run records it, and is resumed only by an equal one.
///
/// ```
/// # use safekeep::Identity;
/// let model = Identity::named("tiny").with("precision", "int8");
/// let wrapper = model.clone().with("budget", 300).with_part("embedder", Identity::named("minilm"));
/// assert_eq!(wrapper.get("embedder name"), Some("minilm"));
/// assert_eq!(model.differences(&model.clone().with("precision", "f32")), ["its precision is int8, not f32"]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity(BTreeMap<String, String>);

impl Identity {
    /// The identity of something that is known by its name alone.
    pub fn named(name: &str) -> Self {
        Self::default().with("name", name)
    }

    /// Adds a fact, in place of any of that name.
    #[must_use]
    pub fn with(mut self, fact: &str, value: impl Display) -> Self {
        self.0.insert(fact.to_owned(), value.to_string());
        self
    }

    /// Adds the facts of a model that this one uses, each after its role. `None` adds none.
    #[must_use]
    pub fn with_part(mut self, role: &str, part: impl Into<Option<Self>>) -> Self {
        let facts = part.into().into_iter().flat_map(|part| part.0);
        self.0.extend(facts.map(|(fact, value)| (format!("{role} {fact}"), value)));
        self
    }

    /// The value of a fact.
    pub fn get(&self, fact: &str) -> Option<&str> {
        self.0.get(fact).map(String::as_str)
    }

    /// Each fact and its value, by name.
    pub fn facts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(fact, value)| (fact.as_str(), value.as_str()))
    }

    /// One hash of all the facts.
    pub fn digest(&self) -> Digest {
        self.facts().fold(Digest::default(), |digest, (fact, value)| digest.and(fact).and(value))
    }

    /// A phrase for each fact in which this, a stored identity, is not the `wanted` one.
    pub fn differences(&self, wanted: &Self) -> Vec<String> {
        let facts: BTreeSet<&String> = self.0.keys().chain(wanted.0.keys()).collect();
        let difference = |fact: &String| {
            let [stored, wanted] = [self, wanted].map(|side| side.get(fact).unwrap_or("unset"));
            (stored != wanted).then(|| format!("its {fact} is {stored}, not {wanted}"))
        };
        facts.into_iter().filter_map(difference).collect()
    }
}
