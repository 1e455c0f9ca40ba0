//! Porter's stemmer of 1980, with the changes that nltk makes by default.

const STEP_2: &[(&str, &str)] = &[
    ("ational", "ate"),
    ("tional", "tion"),
    ("enci", "ence"),
    ("anci", "ance"),
    ("izer", "ize"),
    ("bli", "ble"),
    ("entli", "ent"),
    ("eli", "e"),
    ("ousli", "ous"),
    ("ization", "ize"),
    ("ation", "ate"),
    ("ator", "ate"),
    ("alism", "al"),
    ("iveness", "ive"),
    ("fulness", "ful"),
    ("ousness", "ous"),
    ("aliti", "al"),
    ("iviti", "ive"),
    ("biliti", "ble"),
    ("fulli", "ful"),
];
const STEP_3: &[(&str, &str)] = &[
    ("icate", "ic"),
    ("ative", ""),
    ("alize", "al"),
    ("iciti", "ic"),
    ("ical", "ic"),
    ("ful", ""),
    ("ness", ""),
];
const STEP_4: &[&str] = &[
    "al", "ance", "ence", "er", "ic", "able", "ible", "ant", "ement", "ment", "ent", "ion", "ou",
    "ism", "ate", "iti", "ous", "ive", "ize",
];

/// The stem of a lowercase word.
pub(crate) fn stem(word: &str) -> String {
    match word {
        "sky" | "skies" => "sky".into(),
        "dying" | "lying" | "tying" => word.replace("ying", "ie"),
        "innings" | "outings" | "cannings" => word.trim_end_matches('s').into(),
        "inning" | "outing" | "canning" | "news" | "howe" | "proceed" | "exceed" | "succeed" => {
            word.into()
        }
        _ if word.chars().count() <= 2 => word.into(),
        _ => [plural, participle, final_y, step_2, step_3, step_4, final_e, double_l]
            .iter()
            .fold(word.into(), |word: String, step| step(&word).unwrap_or(word)),
    }
}

// Each step gives `None` where it leaves the word alone.

fn plural(word: &str) -> Option<String> {
    let ies = word.ends_with("ies") && word.chars().count() != 4;
    let ending = if ies || word.ends_with("sses") { "es" } else { "s" };
    word.strip_suffix(ending).filter(|_| !word.ends_with("ss")).map(Into::into)
}

fn participle(word: &str) -> Option<String> {
    if let Some(stem) = word.strip_suffix("ied") {
        return Some(format!("{stem}{}", if stem.chars().count() == 1 { "ie" } else { "i" }));
    }
    if let Some(stem) = word.strip_suffix("eed") {
        return (measure(stem) > 0).then(|| format!("{stem}ee"));
    }
    let stem = word.strip_suffix("ed").or(word.strip_suffix("ing"))?;
    let shape = shape(stem);
    if !shape.contains('v') {
        return None;
    }
    let last = stem.chars().next_back()?;
    let shorter = &stem[..stem.len() - last.len_utf8()];
    Some(if shorter.ends_with(last) && shape.ends_with('c') {
        if matches!(last, 'l' | 's' | 'z') { stem } else { shorter }.into()
    } else if ["at", "bl", "iz"].iter().any(|ending| stem.ends_with(ending)) || is_short(stem) {
        format!("{stem}e")
    } else {
        stem.into()
    })
}

fn final_y(word: &str) -> Option<String> {
    let stem = word.strip_suffix('y')?;
    let shape = shape(stem);
    (shape.len() > 1 && shape.ends_with('c')).then(|| format!("{stem}i"))
}

fn step_2(word: &str) -> Option<String> {
    if let Some(stem) = word.strip_suffix("alli") {
        let shorter = (measure(stem) > 0).then(|| format!("{stem}al"))?;
        return step_2(&shorter).or(Some(shorter));
    }
    if word.ends_with("logi") {
        return replace_ending(word, &[("ogi", "og")]);
    }
    replace_ending(word, STEP_2)
}

fn step_3(word: &str) -> Option<String> {
    replace_ending(word, STEP_3)
}

fn step_4(word: &str) -> Option<String> {
    let stem = STEP_4.iter().find_map(|ending| word.strip_suffix(ending))?;
    let allowed = !word.ends_with("ion") || stem.ends_with(['s', 't']);
    (allowed && measure(stem) > 1).then(|| stem.into())
}

fn final_e(word: &str) -> Option<String> {
    let stem = word.strip_suffix('e')?;
    (measure(stem) > 0 && !is_short(stem)).then(|| stem.into())
}

fn double_l(word: &str) -> Option<String> {
    let stem = word.strip_suffix('l')?;
    (stem.ends_with('l') && measure(stem) > 1).then(|| stem.into())
}

/// Only the first ending that fits is tried.
fn replace_ending(word: &str, rules: &[(&str, &str)]) -> Option<String> {
    let (stem, new) = rules.iter().find_map(|(old, new)| Some((word.strip_suffix(old)?, new)))?;
    (measure(stem) > 0).then(|| format!("{stem}{new}"))
}

/// `c` for each consonant and `v` for each vowel. A `y` after a consonant is a vowel.
fn shape(word: &str) -> String {
    word.chars().fold(String::new(), |mut shape, letter| {
        let is_vowel = "aeiou".contains(letter) || (letter == 'y' && shape.ends_with('c'));
        shape.push(if is_vowel { 'v' } else { 'c' });
        shape
    })
}

fn measure(stem: &str) -> usize {
    shape(stem).matches("vc").count()
}

/// Whether the stem is one closed syllable, like "hop", which needs its final "e".
fn is_short(stem: &str) -> bool {
    let shape = shape(stem);
    let closed = shape.ends_with("cvc") && !stem.ends_with(['w', 'x', 'y']);
    measure(stem) == 1 && (closed || shape == "vc")
}
