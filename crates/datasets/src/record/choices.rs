//! Options, and the ways in which people write down which of them are right.

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::field::{Label, option_label};
use super::{Field, fold, values};
use crate::error::quoted;
use crate::sample::letters;

/// Options under the letters that the file gave them. An empty column leaves a gap.
#[derive(Debug, Default)]
pub(super) struct Options(Vec<Option<String>>);

/// The number of the first option, where answers are positions.
#[derive(Clone, Copy)]
pub(super) struct Count {
    /// By the user.
    pub(super) given: Option<usize>,
    /// By the options' own headings.
    pub(super) implied: Option<usize>,
}

impl Options {
    /// From one value that holds them all, or from a value for each.
    pub(super) fn new(mut columns: Vec<Value>) -> Result<Self, String> {
        let text = |value| values::text(value, Field::Options);
        let options = match &mut columns[..] {
            [Value::Object(lettered)] => {
                let mut options = vec![None; letters().count()];
                let label = |key: &str| {
                    let key = fold(key);
                    key.parse().ok().map(Label::Number).or_else(|| Some(option_label(&key)?.1))
                };
                let first =
                    usize::from(!lettered.keys().any(|key| label(key) == Some(Label::Number(0))));
                for (key, value) in lettered {
                    let position = match label(key) {
                        Some(Label::Letter(position)) => position,
                        Some(Label::Number(number)) if number - first < options.len() => {
                            number - first
                        }
                        _ => return Err(format!("the option {} has no letter", quoted(key))),
                    };
                    options[position] = text(value.take())?;
                }
                options
            }
            [all] => listed(all.take())?,
            _ => columns.into_iter().map(text).collect::<Result<_, _>>()?,
        };
        if options.len() > letters().count() {
            return Err(format!("there are {} options, and the limit is 26", options.len()));
        }
        Ok(Self(without_own_letters(&options).unwrap_or(options)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.offered().next().is_none()
    }

    /// The options with their gaps closed, and the answers as the letters that they then have.
    ///
    /// Numbers name options by position only if it is known where the count starts.
    pub(super) fn resolve(
        mut self,
        answers: Vec<String>,
        count: Count,
    ) -> Result<(Vec<String>, Vec<String>), String> {
        if self.is_empty() {
            return Ok((Vec::new(), answers));
        }
        let mut right = Vec::new();
        for answer in &answers {
            let named = self.named_by(answer, count.given.or(count.implied));
            let by_text = self
                .with_text(&plain(answer))
                .filter(|_| count.given.is_none() && count.implied.is_some());
            if by_text.is_some_and(|position| named != Some(vec![position]))
                && answer.trim().parse::<usize>().is_ok()
            {
                return Err(format!(
                    "the answer {} is one option's position and another's text; for a position, add --first-option",
                    quoted(answer)
                ));
            }
            right.extend(named.ok_or_else(|| self.why_not(answer, count.given))?);
        }
        // pandas writes this for an empty cell.
        for (position, option) in self.0.iter_mut().enumerate().skip(2) {
            option.take_if(|text| {
                ["nan", "NaN"].contains(&text.trim()) && !right.contains(&position)
            });
        }
        let answers = letters()
            .zip(self.offered())
            .filter(|(_, (position, _))| right.contains(position))
            .map(|(letter, _)| letter.to_string())
            .collect();
        Ok((self.0.into_iter().flatten().collect(), answers))
    }

    fn offered(&self) -> impl Iterator<Item = (usize, &str)> {
        self.0.iter().enumerate().filter_map(|(position, text)| Some((position, text.as_deref()?)))
    }

    /// The first reading of the answer that names offered options only.
    fn named_by(&self, answer: &str, first_option: Option<usize>) -> Option<Vec<usize>> {
        let answer = plain(answer);
        let if_offered = |positions: Option<Vec<usize>>| {
            let is_offered = |&position: &usize| matches!(self.0.get(position), Some(Some(_)));
            positions.filter(|positions| !positions.is_empty() && positions.iter().all(is_offered))
        };
        let by_number = |first| {
            let position = |word: &str| word.parse::<usize>().ok()?.checked_sub(first);
            words(&answer).map(position).collect()
        };
        if_offered(first_option.and_then(by_number))
            .or_else(|| if_offered(letter_position(&answer).map(|position| vec![position])))
            .or_else(|| self.with_text(&answer).map(|position| vec![position]))
            .or_else(|| self.with_letter_and_text(&answer).map(|position| vec![position]))
            .or_else(|| if_offered(letter_list(&answer)))
    }

    fn with_text(&self, answer: &str) -> Option<usize> {
        let mut matches = self.offered().filter(|(_, text)| plain(text) == answer);
        matches.next().filter(|_| matches.next().is_none()).map(|(position, _)| position)
    }

    /// Reads "B. No", if that is what option B says.
    fn with_letter_and_text(&self, answer: &str) -> Option<usize> {
        let (letter, text) = answer.split_once(['.', ')', ':'])?;
        let position = letter_position(letter)?;
        (plain(self.0.get(position)?.as_ref()?) == text.trim()).then_some(position)
    }

    fn why_not(&self, answer: &str, first_option: Option<usize>) -> String {
        let offered = letters().zip(&self.0).filter(|(_, text)| text.is_some());
        let offered: Vec<_> = offered.map(|(letter, _)| letter.to_string()).collect();
        let plain_answer = plain(answer);
        let is_number = words(&plain_answer).all(|word| word.parse::<usize>().is_ok());
        let remedy = if self.offered().any(|(_, text)| plain(text) == plain_answer) {
            "; several have that text, so give a letter"
        } else if is_number && first_option.is_none() {
            "; if it is a position, say where the count starts with --first-option 0 or 1"
        } else {
            ""
        };
        let (answer, offered) = (quoted(answer), offered.join(", "));
        format!("the answer {answer} is not one of the options {offered}{remedy}")
    }
}

/// The options less their letters, if each starts with its own, as "A. Yes" and "(b) No" do.
fn without_own_letters(options: &[Option<String>]) -> Option<Vec<Option<String>>> {
    let bare = |letter: char, option: &str| {
        let rest = option
            .trim_start()
            .trim_start_matches(['(', '（'])
            .strip_prefix([letter, letter.to_ascii_lowercase()])?;
        let text = rest
            .strip_prefix([')', '）', '、', '．', '：'])
            .or_else(|| rest.strip_prefix(['.', ':']))?;
        // "a.m." is no label.
        let is_abbreviation =
            text.chars().nth(1) == Some('.') && text.starts_with(char::is_alphabetic);
        Some(text.trim().to_owned()).filter(|text| !text.is_empty() && !is_abbreviation)
    };
    let each = letters().zip(options).map(|(letter, option)| match option.as_deref() {
        None | Some("nan" | "NaN") => Some(option.clone()),
        Some(text) => bare(letter, text).map(Some),
    });
    each.collect()
}

/// The options that one value holds: a list, or a text such as "A. Yes B. No".
fn listed(all: Value) -> Result<Vec<Option<String>>, String> {
    if let Value::String(cell) = &all
        && !cell.trim().is_empty()
        && values::list_literal(cell).is_none()
    {
        return match split_lettered(cell) {
            Some(("", options)) => Ok(options.into_iter().map(Some).collect()),
            _ => Err(format!(
                "the options {} cannot be told apart; write them as [\"Yes\", \"No\"], \
                 as A. Yes B. No, or in columns A, B and so on",
                quoted(cell)
            )),
        };
    }
    let mut options = values::list(all, Field::Options)?;
    while options.pop_if(|option| option.is_none()).is_some() {}
    match letters().zip(&options).find(|(_, option)| option.is_none()) {
        Some((letter, _)) => Err(format!("option {letter} is empty")),
        None => Ok(options),
    }
}

/// Parts a question from options that are written into it, unless the answer is no letter.
pub(crate) fn split_question(text: &str, answer: Option<&str>) -> Option<(String, Vec<String>)> {
    let (question, mut options) = split_lettered(text)?;
    let mut question = question.strip_suffix("\nChoices:").unwrap_or(question).to_owned();

    // Whatever follows the last option's line is not part of that option.
    let last = options.last_mut()?;
    if let Some((option, after)) = last.split_once('\n') {
        if !after.trim_start().starts_with("Answer with") {
            question = format!("{question}\n{after}");
        }
        *last = option.trim_end().to_owned();
    }
    let is_letters = |answer| {
        letter_list(&plain(answer)).is_some_and(|all| all.iter().all(|&one| one < options.len()))
    };
    (!question.is_empty() && answer.is_none_or(is_letters)).then_some((question, options))
}

/// What comes before "A. … B. …", and two or more options. Lettered lines are looked for first.
fn split_lettered(text: &str) -> Option<(&str, Vec<String>)> {
    let styles = [("", ". "), ("", ") "), ("(", ") ")];
    ["\n", " "].iter().find_map(|gap| {
        styles.iter().find_map(|(open, close)| {
            let marker = |letter: char| format!("{gap}{open}{letter}{close}");
            let (before, mut rest) = text
                .rsplit_once(&marker('A'))
                .or_else(|| Some(("", text.strip_prefix(marker('A').trim_start())?)))?;
            let mut options = Vec::new();
            for letter in letters().skip(1) {
                let Some((option, after)) = rest.split_once(&marker(letter)) else { break };
                options.push(option.trim().to_owned());
                rest = after;
            }
            options.push(rest.trim().to_owned());
            let is_whole = options.len() > 1 && options.iter().all(|option| !option.is_empty());
            is_whole.then(|| (before.trim(), options))
        })
    })
}

/// A text without its letter case, width, outer spaces and final period.
fn plain(text: &str) -> String {
    let text: String = text.nfkc().flat_map(char::to_lowercase).collect();
    text.trim().trim_end_matches(['.', '。']).to_owned()
}

/// The items of "a, c", "a; c" or "a and c".
fn words(answer: &str) -> impl Iterator<Item = &str> {
    answer
        .split(|letter: char| letter.is_whitespace() || ",;/|&+、[]".contains(letter))
        .filter(|word| !word.is_empty() && *word != "and")
}

/// Reads "b", "b)" or "(b)".
fn letter_position(word: &str) -> Option<usize> {
    match word.trim_matches(['(', ')', '.']).as_bytes() {
        &[letter @ b'a'..=b'z'] => Some(usize::from(letter - b'a')),
        _ => None,
    }
}

/// Reads "a, c" or "ac". Letters that run together must ascend, or "bad" would be three answers.
fn letter_list(answer: &str) -> Option<Vec<usize>> {
    let ascends = answer.as_bytes().is_sorted_by(|first, second| first < second);
    if ascends && answer.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return Some(answer.bytes().map(|letter| usize::from(letter - b'a')).collect());
    }
    words(answer).map(letter_position).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn resolve(options: Value, answer: &str, first: Option<usize>) -> Result<String, String> {
        let Value::Array(columns) = options else { unreachable!() };
        Ok(Options::new(columns)?
            .resolve(vec![answer.to_owned()], Count { given: first, implied: None })?
            .1
            .concat())
    }

    #[test]
    fn answers_are_read_as_people_write_them() {
        let cases = [
            (
                "AC",
                vec!["a, c", "A,C", "C; A", "AC", "a c", "A and C", "(A), (C)", "Ａ，Ｃ", "A、C"],
            ),
            ("B", vec!["b", " B. ", "(b)", "B)", "none", "None.", "B. None", "B, B"]),
            ("D", vec!["30"]),
        ];
        for (expected, answers) in cases {
            for answer in answers {
                let letters = resolve(json!(["Stop", "None", "Go", 30]), answer, None);
                assert_eq!(letters.as_deref(), Ok(expected), "{answer}");
            }
        }
    }

    #[test]
    fn answers_that_fit_no_option_are_refused() {
        for answer in ["E", "A, E", "bad", "B. Stop", "A or C", ",", "2"] {
            assert!(
                resolve(json!(["Stop", "None", "Go", "Wait"]), answer, None).is_err(),
                "{answer}"
            );
        }
    }

    #[test]
    fn a_letter_is_a_letter_before_it_is_an_options_text() {
        assert_eq!(resolve(json!(["B", "A"]), "A", None).unwrap(), "A");
        assert_eq!(resolve(json!(["N", "P"]), "P", None).unwrap(), "B");
    }

    #[test]
    fn numbers_are_positions_only_on_request() {
        assert!(resolve(json!(["x", "y"]), "1", None).unwrap_err().contains("--first-option"));
        assert_eq!(resolve(json!(["1", "y"]), "1", Some(0)).unwrap(), "B");
        assert_eq!(resolve(json!(["x", "y"]), "1, 2", Some(1)).unwrap(), "AB");
    }

    #[test]
    fn answers_follow_their_options_across_a_gap() {
        assert_eq!(resolve(json!(["x", null, "z"]), "C", None).unwrap(), "B");
        assert!(resolve(json!(["x", null, "z"]), "B", None).is_err());
    }

    #[test]
    fn options_are_taken_out_of_a_question_only_if_the_answer_is_a_letter() {
        let text = "From A. to B. or back?\nA. Yes\nB. Plan A. only\nAnswer with the letter.";
        let (question, options) = split_question(text, Some("B")).unwrap();
        assert_eq!(question, "From A. to B. or back?");
        assert_eq!(options, ["Yes", "Plan A. only"]);
        assert_eq!(split_question(text, Some("Yes, as the road is clear.")), None);
    }
}
