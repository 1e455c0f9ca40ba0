//! Driving-test papers: numbered questions, lettered options, and answers beside them or in a key.
//!
//! A PDF's lines come joined into paragraphs, so a label also counts inside a line if it is the next one.

use std::sync::LazyLock;

use datasets::{Picture, Sample};
use kg_rag::Paragraph;
use regex::Regex;
use serde_json::json;
use vlm_api::option_letter;

use crate::Draft;

const LETTERS: &str = r"[a-h](?:\s*(?:,|&|/|\+|and)\s*[a-h])*";

fn pattern(text: &str) -> Regex {
    Regex::new(&text.replace("LETTERS", LETTERS)).expect("the pattern is valid")
}

static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)(?:^|\s)(?:(?:(?:question\s*|q)(?<named>[0-9]{1,4})[.):]?|(?<number>[0-9]{1,4})[.)])(?:\s|$)",
        r"|(?<star>\*)?(?:\((?<bracketed>[a-h])\)|(?<letter>[a-h])[.)])(?:\s|$)",
        r"|(?:correct\s+|right\s+)?answers?\s*[:=]\s*\(?(?<answer>LETTERS)\b\)?)",
    ))
});
static KEY_HEADING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^(?:answer\s+key|(?:correct\s+)?answers|solutions|key)\s*:?\s*(?<rest>[0-9q].*)?$",
    )
});
static KEY_ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^[\s,;|]*(?:question\s*|q)?(?<number>[0-9]{1,4})[\s.):=|–-]*\(?(?<answer>LETTERS)\)?(?<after>\s*$|\s*[.,;:|(–-]|\s+q?[0-9])",
    )
});
static MARKUP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[#>\s]+|^[-*•]\s+|\*\*|__|!\[[^\]]*\]\([^)]*\)"));

/// Rewrites the labels of Chinese papers, such as `1、`, `A．` and `答案：AC`, as English ones have them.
fn westernised(line: &str) -> String {
    static ANSWER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"[【\[(（]?(?:正确|正確|参考|參考|标准)?答案(?:[】\]]\s*[:：]?|\s*[:：])\s*([A-Ha-h](?:[、，,\s]*[A-H])*)[】\])）]?",
        )
    });
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^\s*(?:第\s*)?([0-9]{1,4})\s*(?:[、．]|题[.:：、]?|\.(\p{Han}))|(^|[\s\p{Han}？。；）])(?:([A-H])[、．：]|（([A-H])）|([A-H])\.(\S))",
        )
    });
    if !line.contains(|c| c >= '\u{3000}') {
        return line.to_owned();
    }
    let line = ANSWER.replace_all(line, |found: &regex::Captures| {
        let letters: Vec<String> =
            found[1].chars().filter(char::is_ascii_alphabetic).map(String::from).collect();
        format!(" Answer: {} ", letters.join(", "))
    });
    let line = LABEL.replace_all(&line, "$3 $1$4$5$6. $2$7");
    match line.trim().trim_end_matches([':', '：']) {
        "答案" | "参考答案" | "參考答案" => "Answers".to_owned(),
        _ => line.into_owned(),
    }
}

pub(crate) struct Paper {
    /// Whether it looks like a test paper at all.
    pub(crate) is_one: bool,
    pub(crate) samples: Vec<Sample>,
    /// Each follows the file's name.
    pub(crate) problems: Vec<String>,
}

#[derive(Default)]
struct Question {
    number: u32,
    page: Option<u32>,
    draft: Draft,
    pictures: Vec<Vec<u8>>,
    /// Whether its answer has come, after which text is an explanation.
    is_closed: bool,
    fault: Option<&'static str>,
}

#[derive(Default)]
struct Parser {
    questions: Vec<Question>,
    /// The first question that the coming key may answer.
    unkeyed: usize,
    in_key: bool,
    last_keyed: u32,
    page: Option<u32>,
    problems: Vec<String>,
}

pub(crate) fn parse(name: &str, paragraphs: &[Paragraph]) -> Paper {
    let mut parser = Parser::default();
    for (index, paragraph) in paragraphs.iter().enumerate() {
        parser.page = paragraph.page;
        let has_deeper = paragraphs.get(index + 1).is_some_and(|next| next.depth > paragraph.depth);
        let lines = paragraph
            .source
            .split(['\n', '\r'])
            .map(|line| westernised(&MARKUP.replace_all(line, "")));
        for (number, line) in lines.filter(|line| !line.trim().is_empty()).enumerate() {
            let is_labelled = LABEL.find(line.trim()).is_some_and(|label| label.start() == 0);
            // A list may have bullets, or be numbered by a style sheet.
            if paragraph.depth > 0 && number == 0 && !is_labelled && !parser.in_key {
                parser.start_unlabelled(has_deeper || line.trim_end().ends_with(['?', ':']));
            }
            let is_unnumbered_entry = paragraph.depth > 0
                && parser.in_key
                && !line.starts_with(|c: char| c.is_ascii_digit());
            let number = if is_unnumbered_entry {
                format!("{}. ", parser.last_keyed + 1)
            } else {
                String::new()
            };
            parser.line(&(number + line.trim()), paragraph.is_heading);
        }
        if let Some(question) = parser.questions.last_mut().filter(|_| !parser.in_key) {
            question.pictures.extend(paragraph.pictures.iter().cloned());
        }
    }
    parser.finish(name)
}

fn place(page: Option<u32>) -> String {
    page.map(|page| format!(", page {page}")).unwrap_or_default()
}

fn letters(text: &str) -> Vec<String> {
    let mut letters: Vec<String> = crate::draft::words(&text.to_lowercase().replace("and", " "))
        .iter()
        .map(|letter| letter.to_uppercase())
        .collect();
    letters.sort();
    letters.dedup();
    letters
}

impl Parser {
    fn line(&mut self, mut line: &str, is_heading: bool) {
        if let Some(heading) = KEY_HEADING.captures(line) {
            (self.in_key, line) = (true, heading.name("rest").map_or("", |rest| rest.as_str()));
        }
        if self.in_key {
            let starts_question = LABEL.captures(line).is_some_and(|label| {
                label.get_match().start() == 0
                    && label.name("number").or(label.name("named")).is_some()
            });
            if self.key_line(line) || !starts_question {
                return;
            }
            (self.in_key, self.unkeyed) = (false, self.questions.len());
        }

        let (mut used, mut from) = (0, 0);
        while let Some(label) = LABEL.captures_at(line, from) {
            let whole = label.get_match();
            from = whole.end()
                - whole
                    .as_str()
                    .chars()
                    .next_back()
                    .filter(|c| c.is_whitespace())
                    .map_or(0, char::len_utf8);
            let (at_start, last) = (whole.start() == 0, self.questions.last());
            let number = label
                .name("number")
                .or(label.name("named"))
                .and_then(|number| number.as_str().parse::<u32>().ok());
            let letter = label
                .name("letter")
                .or(label.name("bracketed"))
                .map(|letter| letter.as_str().to_uppercase());
            let is_next_letter = |last: &Question| {
                !last.is_closed && letter == Some(option_letter(last.draft.options.len()).into())
            };
            let is_next = match number {
                Some(number) => last.is_some_and(|last| {
                    number == last.number + 1
                        && last.draft.options.len() > 1
                        && whole.end() < line.len()
                }),
                None => last.is_some_and(|last| letter.is_none() || is_next_letter(last)),
            };
            if !(at_start || is_next) {
                continue;
            }
            self.text(&line[used..whole.start()]);
            used = from;
            match (number, self.questions.last_mut()) {
                (Some(number), _) => {
                    self.questions.push(Question { number, page: self.page, ..Question::default() })
                }
                (None, None) => {}
                (None, Some(question)) => match (label.name("answer"), letter) {
                    (Some(answer), _) => {
                        (question.draft.answers, question.is_closed) =
                            (letters(answer.as_str()), true)
                    }
                    (None, Some(letter)) if is_next => {
                        question.draft.options.push(String::new());
                        question.draft.answers.extend(label.name("star").map(|_| letter));
                    }
                    _ if question.is_closed => {}
                    _ => question.fault = Some("its options are not lettered in order"),
                },
            }
        }
        match self.questions.last_mut() {
            // The title of the next part.
            Some(question) if is_heading && used == 0 && question.draft.options.len() > 1 => {
                question.is_closed = true
            }
            _ => self.text(&line[used..]),
        }
    }

    fn start_unlabelled(&mut self, is_question: bool) {
        let number = self.questions[self.unkeyed..].last().map_or(1, |last| last.number + 1);
        match self.questions.last_mut() {
            _ if is_question => {
                self.questions.push(Question { number, page: self.page, ..Question::default() })
            }
            Some(question) if !question.is_closed => question.draft.options.push(String::new()),
            _ => {}
        }
    }

    fn text(&mut self, text: &str) {
        if let Some(Question { draft, is_closed: false, .. }) = self.questions.last_mut() {
            let field = draft.options.last_mut().unwrap_or(&mut draft.question);
            for word in text.split_whitespace() {
                field.extend([if field.is_empty() { "" } else { " " }, word]);
            }
        }
    }

    /// Whether the line had any entry. Where numbers start again, answers go to the questions in order.
    fn key_line(&mut self, mut line: &str) -> bool {
        let mut found = false;
        while let Some(entry) = KEY_ENTRY.captures(line) {
            let (number, answers) =
                (entry["number"].parse().unwrap_or(0), letters(&entry["answer"]));
            let mut numbered: Vec<_> = self.questions[self.unkeyed..]
                .iter_mut()
                .filter(|question| question.number == number)
                .collect();
            match numbered.iter().position(|question| question.draft.answers.is_empty()) {
                Some(open) => numbered[open].draft.answers = answers,
                None if numbered.is_empty() => self.problems.push(format!(
                    "{}: the key answers question {number}, which was not found",
                    place(self.page)
                )),
                None if numbered.iter().any(|question| question.draft.answers == answers) => {}
                None => numbered[0].fault = Some("it is given two different answers"),
            }
            self.last_keyed = number;
            let after = entry.name("after").expect("the group always takes part");
            (found, line) = (true, line[after.start()..].trim_start_matches('.'));
        }
        found
    }

    fn finish(self, name: &str) -> Paper {
        let with_options =
            self.questions.iter().filter(|question| question.draft.options.len() > 1).count();
        let is_one = 2 * with_options > self.questions.len()
            && self.questions.iter().any(|question| !question.draft.answers.is_empty());
        let mut paper = Paper { is_one, samples: Vec::new(), problems: Vec::new() };
        if self.questions.is_empty() {
            paper.problems.push(": it has no numbered question".into());
        }
        for (Question { number, page, draft, pictures, fault, .. }, index) in
            self.questions.into_iter().zip(1..)
        {
            let fault = fault
                .or(draft.options.is_empty().then_some("it has no lettered options"))
                .or(draft.check().err());
            if let Some(fault) = fault {
                paper.problems.push(format!("{}: question {number}: {fault}", place(page)));
                continue;
            }
            let mut sample = draft.onto(Sample::new(format!("{name}#{index}"), ""));
            sample.images =
                pictures.into_iter().map(|bytes| Picture::Embedded(bytes.into())).collect();
            sample.task = Some("commonsense".into());
            let source = json!({"file": name, "page": page, "number": number});
            sample.extra.extend(
                [
                    ("source", source),
                    ("model", json!(null)),
                    ("checks", json!({"rules": "passed"})),
                    ("reviewed", json!(false)),
                ]
                .map(|(key, value)| (key.into(), value)),
            );
            paper.samples.push(sample);
        }
        paper.problems.extend(self.problems);
        paper
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_gives_only_sound_samples(
            lines in prop::collection::vec(("(1\\. |2\\) |Q3 |A\\. |\\*?b\\) |\\(c\\) |Answer: |Key|[ab]|é停K| |\u{a0}|\n|,|\\?){0,9}", 0..3usize, any::<bool>()), 0..9),
        ) {
            let paragraphs: Vec<_> = lines.into_iter().map(|(source, depth, is_heading)| {
                let mut paragraph = Paragraph::default();
                (paragraph.source, paragraph.depth, paragraph.is_heading) = (source, depth, is_heading);
                paragraph
            }).collect();
            for sample in parse("paper", &paragraphs).samples {
                prop_assert_eq!(sample.right_options().len(), sample.answers.len());
            }
        }
    }
}
