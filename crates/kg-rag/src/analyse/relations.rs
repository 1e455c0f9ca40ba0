//! The type of the relation between two entities that follow one another, told by the words
//! between them.

/// Each type with its cues. The first that has one wins.
const TYPES: &[(&str, &[&str])] = &[
    ("except", &["except", "unless", "other than", "apart from"]),
    (
        "forbids",
        &["must not", "may not", "shall not", "do not", "never", "prohibited", "forbidden"],
    ),
    ("advises against", &["should not"]),
    ("requires", &["must", "shall", "have to", "has to"]),
    ("advises", &["should"]),
    ("permits", &["may", "can", "allowed", "permitted"]),
    ("when", &["if", "when", "where", "while", "until", "before", "after", "during"]),
    ("includes", &["including", "include", "includes", "such as", "like"]),
    ("is", &["is", "are", "means"]),
    ("located", &["at", "on", "in", "near", "behind", "between", "across", "along", "beside"]),
    ("belongs to", &["of"]),
    ("applies to", &["for", "to"]),
    ("listed with", &["and", "or"]),
];
const UNTYPED: &str = "occurs with";

pub(super) fn between(words: &str) -> &'static str {
    let words = words.to_lowercase();
    let words: Vec<&str> =
        words.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    let has = |cue: &&str| {
        words.windows(cue.split(' ').count()).any(|run| run.iter().copied().eq(cue.split(' ')))
    };
    TYPES.iter().find(|(_, cues)| cues.iter().any(has)).map_or(UNTYPED, |&(name, _)| name)
}
