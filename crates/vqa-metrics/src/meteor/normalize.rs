//! Meteor's second tokenisation, of text that is already lowercase PTB tokens.

/// Stands for a period among several, which ends no sentence. The text has no capitals of its own.
const DOT_IN_A_ROW: char = 'D';

pub(super) fn normalize(text: &str) -> String {
    if text.bytes().all(|byte| byte == b' ' || byte.is_ascii_alphanumeric()) {
        return text.to_owned();
    }
    let digit: fn(char) -> bool = |c| c.is_ascii_digit();
    let no_digit: fn(char) -> bool = |c| !c.is_ascii_digit();
    let no_letter: fn(char) -> bool = |c| !is_letter(c);

    let mut text = separate_symbols(text);
    replace_between(&mut text, (no_digit, ',', no_digit), " , ");
    replace_between(&mut text, (digit, ',', no_digit), " , ");
    replace_between(&mut text, (no_digit, ',', digit), " , ");
    if text.contains(['`', '‘', '’', '“', '”', '–']) || text.contains("''") || text.contains("--")
    {
        text = text.replace(['`', '‘', '’'], "'").replace(['“', '”'], " \" ").replace("''", " \" ");
        text = text.replace('–', "-").replace("--", "-");
    }
    replace_between(&mut text, (|c| is_alphanumeric(c) || c == '.', '-', is_alphanumeric), " ");
    replace_between(&mut text, (no_letter, '\'', no_letter), " ' ");
    replace_between(&mut text, (|c| !is_alphanumeric(c), '\'', is_letter), " ' ");
    replace_between(&mut text, (is_letter, '\'', no_letter), " ' ");
    replace_between(&mut text, (is_letter, '\'', is_letter), " '");
    replace_between(&mut text, (digit, '\'', |c| c == 's'), " '");
    separate_final_periods(&text).replace(DOT_IN_A_ROW, ".")
}

/// Latin and Cyrillic letters. Any other is split off like a symbol.
fn is_letter(c: char) -> bool {
    matches!(c, 'A'..='Z' | 'a'..='z' | 'À'..='Ö' | 'Ø'..='ö' | 'ø'..='ž' | '\u{400}'..='\u{527}'
        | '\u{a640}'..='\u{a66e}' | '\u{a67e}'..='\u{a697}' | '\u{1d00}'..='\u{1d7f}')
}

fn is_alphanumeric(c: char) -> bool {
    c.is_ascii_digit() || is_letter(c)
}

/// Puts spaces around each symbol, each row of periods, and the whole text.
fn separate_symbols(text: &str) -> String {
    let mut spaced = String::with_capacity(text.len() + 16);
    spaced.push(' ');
    for (at, c) in text.char_indices() {
        let follows_period = text[..at].ends_with('.');
        let precedes_period = text[at + c.len_utf8()..].starts_with('.');
        match c {
            '.' if follows_period && precedes_period => spaced.push(DOT_IN_A_ROW),
            '.' if follows_period => spaced.extend([DOT_IN_A_ROW, ' ']),
            '.' if precedes_period => spaced.extend([' ', DOT_IN_A_ROW]),
            ' ' | '.' | ',' | '-' | '\'' | '`' | '‘' | '’' => spaced.push(c),
            _ if is_alphanumeric(c) => spaced.push(c),
            _ => spaced.extend([' ', c, ' ']),
        }
    }
    spaced + " "
}

/// A mark between a character of one kind and a character of another.
type Surrounded = (fn(char) -> bool, char, fn(char) -> bool);

/// As in a regular expression, matches do not overlap: "a-b-c" loses only its first hyphen.
fn replace_between(text: &mut String, (before, mark, after): Surrounded, replacement: &str) {
    let mut replaced = String::new();
    let (mut copied, mut matched) = (0, 0);
    for (at, _) in text.match_indices(mark) {
        let previous = text.get(matched..at).and_then(|free| free.chars().next_back());
        if previous.is_some_and(before)
            && let Some(next) = text[at + 1..].chars().next().filter(|&next| after(next))
        {
            replaced.extend([&text[copied..at], replacement]);
            (copied, matched) = (at + 1, at + 1 + next.len_utf8());
        }
    }
    if copied > 0 {
        *text = replaced + &text[copied..];
    }
}

/// Acronyms lose their periods, and a period that may end a sentence becomes a token.
fn separate_final_periods(text: &str) -> String {
    let mut separated = String::with_capacity(text.len());
    let mut words = text.split_ascii_whitespace().peekable();
    while let Some(word) = words.next() {
        let next = words.peek().and_then(|next| next.chars().next()).unwrap_or(' ');
        match word.strip_suffix('.') {
            Some(stem) if stem.contains('.') && stem.contains(is_letter) => {
                separated.extend(stem.split('.'));
            }
            Some(stem) if ends_sentence(stem, next) => separated.extend([stem, " ."]),
            _ => separated.push_str(word),
        }
        separated.push(' ');
    }
    separated
}

/// Whether the period between `stem` and the word that starts with `next` ends a sentence.
fn ends_sentence(stem: &str, next: char) -> bool {
    let goes_on = matches!(stem, "" | "v" | "vs" | "rev")
        || next.is_ascii_lowercase()
        || (stem == "pp" && next.is_ascii_digit());
    !goes_on
}
