//! Penn Treebank tokens as pycocoevalcap gets them from CoreNLP 3.4.1.

mod grammar;
mod lexer;

use std::borrow::Cow;

use grammar::Action;

/// Tokens that pycocoevalcap drops. It means to drop brackets too, but lists them in capitals.
const DROPPED: [&str; 13] = ["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"];

/// What the lexer sees beyond the end of a text, which it thus takes for the end of a sentence.
const NEXT_SENTENCE: &str = "\nThe\n";

/// The lowercase Penn Treebank tokens that BLEU, ROUGE-L, CIDEr and both METEORs see, joined by
/// spaces and without punctuation.
///
/// ```
/// let tokens = vqa_metrics::ptb_tokens("Mr. Lee can't do 30km/h (yet)!");
/// assert_eq!(tokens, "mr. lee ca n't do 30km/h -lrb- yet -rrb-");
/// ```
pub fn ptb_tokens(text: &str) -> String {
    let mut line = one_line(text);
    let end = line.len();
    line.push_str(NEXT_SENTENCE);

    let mut tokens = String::with_capacity(end);
    lexer::scan(&line, end, |action, text| {
        let token = rewrite(action, text);
        if token.is_empty() || DROPPED.contains(&&*token) {
            return;
        }
        if !tokens.is_empty() {
            tokens.push(' ');
        }
        tokens.push_str(&token);
    });
    tokens.trim_end().to_lowercase()
}

/// Joins with spaces the lines that Python's `splitlines` finds.
fn one_line(text: &str) -> String {
    let is_break =
        |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    let text = text.replace("\r\n", "\n");
    text.strip_suffix(is_break).unwrap_or(&text).replace(is_break, " ")
}

fn rewrite(action: Action, text: &str) -> Cow<'_, str> {
    match action {
        Action::Keep => text.into(),
        Action::Drop => "".into(),
        Action::Become(token) => token.into(),
        Action::Word if text.is_ascii() => text.into(),
        Action::Word => text.replace('\u{ad}', "").into(),
        Action::Glue => text.replace(' ', "\u{a0}").into(),
        Action::GlueBrackets => {
            text.replace(' ', "\u{a0}").replace('(', "-lrb-").replace(')', "-rrb-").into()
        }
        Action::Ampersands => text.to_lowercase().replace("&amp;", "&").into(),
        Action::Quotes => ascii_quotes(text).into(),
    }
}

fn ascii_quotes(text: &str) -> String {
    text.replace("&apos;", "'")
        .replace("&quot;", "''")
        .replace(['\u{91}', '‘', '‛', '‹'], "`")
        .replace(['\u{92}', '’', '›'], "'")
        .replace(['\u{93}', '“', '«'], "``")
        .replace(['\u{94}', '”', '»', '"'], "''")
}
