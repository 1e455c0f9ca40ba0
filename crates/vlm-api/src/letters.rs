//! Reading option letters from a free reply.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident = $pattern:expr;)*) => {$(
        $(#[$doc])*
        static $name: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"));
    )*};
}

patterns! {
    /// A block may lack its start, which some templates put in the prompt, or be cut off.
    REASONING = r"(?is)<(?:think|thinking|reasoning)>.*?(?:</(?:think|thinking|reasoning)>|$)|^.*?</think>";
    MARKDOWN = r"(?m)^[ \t]*(?:[#>]+|[-+•][ \t])[ \t]*|[*`$]|\b_+|_+\b|\\(?:text|mathrm|mathbf)[a-z]*";
    TAGGED = r"(?i)<answer>|\\boxed";
    DECLARED = r#"(?i)\banswers?(?:\s+(?:is|are|(?:would|should|must) be)\s*:?|"?\s*[:=])|\b(?:correct|best|right) (?:option|choice)s? (?:is|are)\s*:?|答案\s*(?:应该|应)?[是为為选選]?\s*:?|(?:答え|回答|正解|정답)\s*[は은]?\s*:?|\b(?:antwort|antwoord|réponse|respuesta|resposta|risposta|svaret|odpowiedź|ответ)(?:\s+(?:correct[ae]|correta|corretta))?(?:\s+(?:ist|lautet|is|est|es|é|è|är|er|to)\s+:?|\s*:)"#;
    /// A few words and a colon, in whatever language, that open a reply.
    LEAD_IN = r"^(?:\p{L}+ ?){1,3}:";
    WRONG = r"(?i)\b(?:wrong|incorrect|not)\b";
    /// One label of a list, with what may stand around it. Group 1 is its letters.
    LABEL = r#"^(?:[\s(\[{【"'“‘]|(?i:both|options?|choices?)\s|选项)*([A-Za-z]+)[)\]}】"'”’]*"#;
    SEPARATOR = r"^\.?[ \t]*(?:[,;/&+、和与]\s*(?i:and\s|or\s)?|(?i:and|or)\s)|^[ \t]+";
    /// Words after which "A" and "I" are still labels.
    CONNECTIVE = r"^(?i:and|or|because|since|as|is|are|which|for|but|due|given|based|only)\b";
    MARKED = r"(?m)[(\[【]([A-Z])[)\]】]|^[ \t]*\(?([a-z])\)|^[ \t]*([A-Z])[.):、]|\b([A-Z]) is (?:the )?(?:correct|right|best)\b|(?:\b(?i:options?|choices?|choose|select|pick)\s|选项?|而是|,是)\s*([A-Z])(?-u:\b)|\b(?i:it is|it['’]s|it must be|but(?: rather)?) ([A-Z]) ?(?:[.!]|$)";
    NEGATION_BEFORE = r"(?i)(?:\b(?:not|neither|nor|never|except|unlike|than|instead of|eliminat\w+|exclud\w+|rul\w+ out)|n['’]t|不是?|排除)\s*(?:(?:choose|select|pick|be|options?|choices?)\s*)*$";
    NEGATION_AFTER = r"(?i)^[\s.):-]*(?:(?:is|are|seems?|would be)(?:\s+(?:also|clearly))?\s+(?:not|wrong|incorrect|false|invalid|unsafe)\b|(?:isn|aren|doesn)['’]t|does not|(?:is|are|can be) (?:ruled out|eliminated|excluded)|wrong\s*(?:[.,]|$)|incorrect\s*(?:[.,]|$)|错误|不正确|不对)";
    /// As in "A40", "U-turn" and "a.m."
    WORD_GOES_ON = r"^(?:-?[A-Za-z0-9]|\.[a-z]\.)";
    /// What stands before a label that adds to a list, rather than explains it.
    JOINER = r"(?:^|\band|[;&/、和])\s*$";
    EXPLAINS = r"\b(?:because|since|as|whereas|while|option|but)\b";
    SENTENCE_END = r"[^\s.]{2}[.!?]\s|。|\b(?:because|since|whereas|while)\b";
}

/// The offered letters that a reply chooses, in alphabetical order; none if it cannot be read.
///
/// Reasoning blocks and Markdown are removed and full-width characters folded. Then the first of
/// these to give a letter wins:
///
/// 1. The list in `<answer>` or `\boxed{}`, or after the last "answer is", "Answer:" or its like in
///    a dozen languages.
/// 2. A reply, or its first line, of only labels: `b`, `A, C`, `A and C`, `ACD`. A few
///    words and a colon may come first.
/// 3. Marked labels that are not negated: `(B)`, `option B`, `it is B.`, or `B.` or `B)` opening a line. If
///    the reply starts with one, those in the explanation that follows do not count.
/// 4. The text of exactly one option.
///
/// ```
/// use vlm_api::read_letters;
///
/// let options = ["Speed up", "Give way", "Sound the horn"];
/// assert_eq!(read_letters("A cyclist is crossing, so the answer is **B**.", &options), ['B']);
/// assert_eq!(read_letters("I would give way.", &options), ['B']);
/// assert_eq!(read_letters("It depends.", &options), []);
/// ```
pub fn read_letters(reply: &str, options: &[impl AsRef<str>]) -> Vec<char> {
    let reply = plain_reply(reply);
    let reply = reply.trim();
    let options = options.iter().map(|option| words(&plain_reply(option.as_ref())));
    let reader = Reader { options: ('A'..='Z').zip(options).collect() };

    let mut letters = reader
        .after_last(&TAGGED, reply)
        .or_else(|| reader.after_last(&DECLARED, reply))
        .or_else(|| reader.only_labels(reply))
        .or_else(|| reader.opening(reply))
        .or_else(|| {
            let lead_in = LEAD_IN.find(reply).filter(|words| !WRONG.is_match(words.as_str()))?;
            reader.only_labels(&reply[lead_in.end()..])
        })
        .or_else(|| reader.marked(reply, |_| true))
        .or_else(|| reader.by_text(reply))
        .unwrap_or_default();
    letters.sort_unstable();
    letters.dedup();
    letters
}

/// The reply without reasoning blocks, Markdown and full-width forms.
pub fn plain_reply(reply: &str) -> String {
    let folded: String = reply.nfkc().collect();
    MARKDOWN.replace_all(&REASONING.replace_all(&folded, ""), "").into_owned()
}

struct Reader {
    /// Each offered letter, with the [`words`] of its option.
    options: Vec<(char, String)>,
}

impl Reader {
    fn is_offered(&self, letter: char) -> bool {
        self.options.iter().any(|&(offered, _)| offered == letter)
    }

    fn offered(&self, mut letters: Vec<char>) -> Option<Vec<char>> {
        letters.retain(|&letter| self.is_offered(letter));
        (!letters.is_empty()).then_some(letters)
    }

    fn after_last(&self, announcement: &Regex, reply: &str) -> Option<Vec<char>> {
        let ends: Vec<_> = announcement.find_iter(reply).map(|found| found.end()).collect();
        ends.into_iter().rev().find_map(|end| {
            let letters = self.offered(self.list(&reply[end..]).0)?;
            // "Answer: A. Stop" may go on with "C. Signal".
            Some([letters, self.opening(reply[end..].trim_start()).unwrap_or_default()].concat())
        })
    }

    fn only_labels(&self, reply: &str) -> Option<Vec<char>> {
        let lines = reply.lines().filter(|line| !line.trim().is_empty()).map_while(|line| {
            let (letters, rest) = self.list(line);
            (!rest.contains(char::is_alphanumeric)).then_some(letters)
        });
        self.offered(lines.flatten().collect())
    }

    /// The labels in the first sentence of each of the labelled lines that open the reply.
    fn opening(&self, reply: &str) -> Option<Vec<char>> {
        let mut letters: Vec<char> = Vec::new();
        for line in reply.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let sentence = SENTENCE_END.find(line).map_or(line, |end| &line[..end.end()]);
            let (listed, rest) = self.list(sentence);
            let is_marked = MARKED.find(sentence).is_some_and(|found| found.start() == 0);
            let is_set_off = rest.trim_start().starts_with(['.', ',', ':', '-', '–', '—', '('])
                && !rest.starts_with('-')
                || CONNECTIVE.is_match(rest.trim_start());
            let mut found = Vec::new();
            if is_marked {
                found = self.marked(sentence, |before| JOINER.is_match(before)).unwrap_or_default();
            }
            if letters.is_empty() && is_set_off {
                found.extend(listed);
            }
            found.extend(self.quoted_after(&found, line));
            // A list that starts over is the explanation going through the options.
            if found.is_empty() || found.iter().min() <= letters.iter().max() {
                break;
            }
            letters.extend(found);
        }
        self.offered(letters)
    }

    /// Later options that a line gives by label and text, as the C of "A. Stop, C. Signal".
    fn quoted_after(&self, letters: &[char], line: &str) -> Vec<char> {
        let Some(&first) = letters.first() else { return Vec::new() };
        let line = words(line);
        let quoted = self.options.iter().filter(|&&(letter, ref text)| {
            let place = line.find(&format!(" {}{text}", letter.to_ascii_lowercase()));
            letter > first
                && text.len() > 1
                && place.is_some_and(|at| {
                    !is_negated(&line[..at])
                        && !EXPLAINS.is_match(&line[..at])
                        && !NEGATION_AFTER.is_match(&line[at + 2 + text.len()..])
                })
        });
        quoted.map(|&(letter, _)| letter).collect()
    }

    /// The marked labels that are not negated, and for which the text before them `counts`.
    fn marked(&self, text: &str, counts: impl Fn(&str) -> bool) -> Option<Vec<char>> {
        let mut letters = Vec::new();
        for found in MARKED.captures_iter(text) {
            let whole = found.get(0)?;
            let label = found.iter().skip(1).flatten().next()?;
            let (listed, rest) = self.list(&text[label.start()..]);
            let negated = is_negated(&text[..whole.start()])
                || NEGATION_AFTER.is_match(&text[whole.end()..])
                || NEGATION_AFTER.is_match(rest);
            if !negated && counts(last_words(&text[..whole.start()])) {
                letters.extend(listed);
            }
        }
        self.offered(letters)
    }

    fn by_text(&self, reply: &str) -> Option<Vec<char>> {
        let reply = words(reply);
        let present: Vec<_> = self
            .options
            .iter()
            .filter(|(_, text)| text.len() > 1 && reply.contains(text))
            .collect();
        // "Turn left" does not appear in its own right within "Do not turn left".
        let mut distinct = present.iter().filter(|(_, text)| {
            let longer = present.iter().filter(|(_, other)| other != text && other.contains(text));
            let rest = longer.fold(reply.clone(), |rest, (_, other)| rest.replace(other, " "));
            rest.match_indices(text).any(|(at, _)| !is_negated(&rest[..at]))
        });
        match (distinct.next(), distinct.next()) {
            (Some((letter, _)), None) => Some(vec![*letter]),
            _ => None,
        }
    }

    /// The labels that open `text`, and what follows them.
    fn list<'a>(&self, text: &'a str) -> (Vec<char>, &'a str) {
        let (mut letters, mut rest) = (Vec::new(), text);
        let mut next = text;
        while letters.len() < 26
            && let Some((label, after)) = self.label(next)
        {
            if NEGATION_AFTER.is_match(after) {
                // "A and B are wrong" denies both, "A, B is wrong" only the last.
                if after.trim_start().starts_with("are") {
                    letters.clear();
                }
                return (letters, after);
            }
            letters.extend(label.to_ascii_uppercase().chars());
            rest = after;
            let Some(separator) = SEPARATOR.find(after) else { break };
            next = &after[separator.end()..];
        }
        (letters, rest)
    }

    /// The label that opens `text`, unless it is a word, and what follows it.
    fn label<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        let found = LABEL.captures(text)?;
        let (whole, label) = (found.get(0)?, found.get(1)?);
        let (after, letters) = (&text[whole.end()..], label.as_str());
        let is_label = match letters {
            _ if WORD_GOES_ON.is_match(after) => false,
            "A" | "I" | "a" | "i" if whole.end() == label.end() => {
                !self.starts_phrase(letters, after)
            }
            _ if letters.len() == 1 => true,
            _ => {
                letters.as_bytes().is_sorted_by(|a, b| a < b)
                    && letters.chars().all(|letter| self.is_offered(letter))
            }
        };
        is_label.then_some((letters, after))
    }

    /// Whether "A" or "I" is the article or the pronoun, judging by what comes `after` it.
    fn starts_phrase(&self, letter: &str, after: &str) -> bool {
        let Some(next) = after.strip_prefix(' ').map(|next| next.trim_start_matches(' ')) else {
            return false;
        };
        let word = next.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
        let is_label =
            word.len() == 1 && word.starts_with(char::is_alphabetic) && !next[1..].starts_with('-');
        let own_text = self.options.iter().find(|(offered, _)| letter.starts_with(*offered));
        let quotes_option = own_text.is_some_and(|(_, text)| {
            words(&next[..next.floor_char_boundary(2 * text.len())]).starts_with(text)
        });
        !(word.is_empty() || is_label || quotes_option || CONNECTIVE.is_match(next))
    }
}

fn is_negated(before: &str) -> bool {
    NEGATION_BEFORE.is_match(last_words(before))
}

/// Enough of the end of a text to hold a negation. More would make long replies quadratic.
fn last_words(text: &str) -> &str {
    &text[text.floor_char_boundary(text.len().saturating_sub(60))..]
}

/// Lowercase words between spaces, so that `contains` matches whole words. Chinese has no spaces,
/// so each of its characters is a word.
fn words(text: &str) -> String {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\p{Han}|[0-9]+(?:[.,][0-9]+)*|[\p{L}--\p{Han}]+(?:['’][a-z]+)?")
            .expect("the pattern is valid")
    });
    let lowercase = text.to_lowercase();
    WORD.find_iter(&lowercase).fold(" ".to_owned(), |all, word| all + word.as_str() + " ")
}
