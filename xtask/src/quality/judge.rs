//! Whether a reply is right. None of this uses the product's own code.

use serde_json::Value;

/// How many of some questions passed.
pub(super) struct Share {
    passed: usize,
    all: usize,
}

impl Share {
    pub(super) fn of<T>(items: impl IntoIterator<Item = T>, passes: impl Fn(T) -> bool) -> Self {
        let verdicts: Vec<bool> = items.into_iter().map(passes).collect();
        Self { passed: verdicts.iter().filter(|&&passed| passed).count(), all: verdicts.len() }
    }

    pub(super) fn print(self, measure: &str, questions: &str) {
        let Self { passed, all } = self;
        let percent = 100.0 * passed as f64 / all as f64;
        println!("| {measure} | {questions} | {percent:.1}% | {passed} of {all} |");
    }
}

pub(super) fn is_declined(reply: &Value) -> bool {
    reply["status"] == "not_covered"
}

pub(super) fn is_choice_right((sample, reply): &(Value, Value)) -> bool {
    sample["answers"] == reply["choices"]
}

/// Whether the answer has each of the sample's facts, in one of its wordings. One after `^` must start it.
pub(super) fn has_facts(sample: &Value, reply: &Value) -> bool {
    let answer = words(&reply["answer"]);
    let is_in = |wording: &Value| match wording.as_str().is_some_and(|text| text.starts_with('^')) {
        true => answer.starts_with(&words(wording)),
        false => answer.contains(&words(wording)),
    };
    let has = |fact: &Value| items(fact).iter().any(is_in);
    !items(&sample["facts"]).is_empty() && items(&sample["facts"]).iter().all(has)
}

pub(super) fn cites_every_number(reply: &Value) -> bool {
    let cited = items(&reply["passages"]).iter().filter(|passage| passage["cited"] != false);
    let known: Vec<&str> = cited
        .flat_map(|passage| [&passage["heading"], &passage["text"]])
        .flat_map(numbers)
        .collect();
    numbers(&reply["answer"]).all(|number| known.contains(&number))
}

/// Whether half the bytes of every span of the sample's evidence were found.
pub(super) fn has_evidence((sample, found): &(Value, Value)) -> bool {
    let span =
        |value: &Value| value["start"].as_u64().unwrap_or(0)..value["end"].as_u64().unwrap_or(0);
    items(&sample["evidence"]).iter().all(|evidence| {
        let passages = items(&found["passages"])
            .iter()
            .filter(|passage| passage["document"] == evidence["document"]);
        let spans: Vec<_> = passages.map(span).collect();
        let returned = span(evidence).filter(|byte| spans.iter().any(|span| span.contains(byte)));
        2 * returned.count() >= span(evidence).count()
    })
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// In lower case, with a space on both sides of each word.
fn words(text: &Value) -> String {
    let text = text.as_str().unwrap_or_default().to_lowercase();
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    format!(" {} ", words.collect::<Vec<_>>().join(" "))
}

fn numbers(text: &Value) -> impl Iterator<Item = &str> {
    text.as_str()
        .unwrap_or_default()
        .split(|c: char| !c.is_ascii_digit())
        .filter(|digits| !digits.is_empty())
}
