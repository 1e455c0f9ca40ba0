//! VQAv2's soft accuracy.

use crate::corpus::Texts;
use crate::{Item, Series};

const PUNCTUATION: &str = ";/[]\"{}()=+\\_-><@`,?!";
const NUMBERS: [&str; 11] =
    ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"];
/// Words that also count when typed without an apostrophe.
const CONTRACTIONS: &str = "ain't aren't can't could've couldn't didn't doesn't don't hadn't \
    hasn't haven't he'd he's how'd how'll how's isn't it'd it'll ma'am might've mightn't must've \
    mustn't needn't not've o'clock oughtn't shan't should've shouldn't somebody'd somebody'll \
    somebody's someone'd someone'll someone's something'd something'll that's there'd there're \
    there's they'd they'll they're they've 'twas wasn't we've weren't what'll what're what's \
    what've when's where'd where's where've who'd who'll who's who've why'll why're why's won't \
    would've wouldn't y'all you'd you'll you're you've";

pub(crate) fn vqa_accuracy(items: &[Item]) -> Series {
    let answers = Texts::new(items, normalize);
    answers.items().map(|(candidate, references)| soft_accuracy(candidate, references)).collect()
}

/// The mean of min(1, matches / 3), leaving each reference out in turn.
fn soft_accuracy(candidate: &str, references: &[String]) -> f64 {
    let matches = references.iter().filter(|reference| *reference == candidate).count();
    let credit = |matches: usize| (matches as f64 / 3.0).min(1.0);
    let without_a_match = matches as f64 * credit(matches.saturating_sub(1));
    let without_another = (references.len() - matches) as f64 * credit(matches);
    (without_a_match + without_another) / references.len() as f64
}

/// Lowercases, drops punctuation and articles, and writes small numbers in digits.
pub(crate) fn normalize(answer: &str) -> String {
    let answer = answer.replace(['\n', '\t'], " ");
    let plain = strip_punctuation(answer.trim()).to_lowercase();
    let words = plain.split_whitespace().filter(|word| !matches!(*word, "a" | "an" | "the"));
    words.map(spell).collect::<Vec<_>>().join(" ")
}

fn strip_punctuation(answer: &str) -> String {
    let has_thousands = answer.as_bytes().windows(3).any(
        |bytes| matches!(bytes, [before, b',', after] if before.is_ascii_digit() && after.is_ascii_digit()),
    );
    let mut stripped = answer.to_owned();
    for mark in PUNCTUATION.chars().filter(|&mark| answer.contains(mark)) {
        let by_a_space =
            answer.contains(&format!("{mark} ")) || answer.contains(&format!(" {mark}"));
        stripped = stripped.replace(mark, if by_a_space || has_thousands { "" } else { " " });
    }
    let before_digit = |at: usize| stripped[at + 1..].starts_with(|c: char| c.is_ascii_digit());
    stripped
        .char_indices()
        .filter(|&(at, c)| c != '.' || before_digit(at))
        .map(|(_, c)| c)
        .collect()
}

fn spell(word: &str) -> String {
    let number = if word == "none" { "zero" } else { word };
    if let Some(value) = NUMBERS.iter().position(|name| *name == number) {
        return value.to_string();
    }
    let lacks_apostrophe =
        |full: &&str| full.bytes().filter(|&byte| byte != b'\'').eq(word.bytes());
    CONTRACTIONS.split(' ').find(lacks_apostrophe).unwrap_or(word).to_owned()
}
