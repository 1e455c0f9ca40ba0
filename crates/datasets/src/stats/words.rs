//! Counts words.

use std::cmp::Reverse;
use std::collections::HashMap;

use unicode_segmentation::UnicodeSegmentation;

const COMMONEST: usize = 100;

/// Words that would top the list of any English text.
const FUNCTION_WORDS: &str = "a about am an and any are as at be been but by can could did do does \
    for from had has have he her his how i if in into is it it's its may me might must my of on or \
    our she should so than that the their them then there these they this those to was we were \
    what when where which while who why will with would you your";

#[derive(Default)]
pub(super) struct Vocabulary(HashMap<String, u64>);

impl Vocabulary {
    /// Counts the words of a text, and says how many it has.
    pub(super) fn add(&mut self, text: &str) -> usize {
        let text = text.to_lowercase().replace('’', "'");
        let mut length = 0;
        for word in text.unicode_words() {
            length += 1;
            match self.0.get_mut(word) {
                Some(count) => *count += 1,
                None => self.0.extend([(word.to_owned(), 1)]),
            }
        }
        length
    }

    pub(super) fn commonest(mut self) -> Vec<(String, u64)> {
        for word in FUNCTION_WORDS.split_whitespace() {
            self.0.remove(word);
        }
        let mut words: Vec<_> = self.0.into_iter().collect();
        words.sort_by(|(a, a_count), (b, b_count)| {
            (Reverse(a_count), a).cmp(&(Reverse(b_count), b))
        });
        words.truncate(COMMONEST);
        words
    }
}

pub(super) fn count(text: &str) -> usize {
    text.unicode_words().count()
}
