//! The numbers in a text, with their units.

use crate::config::{Tokens, Words};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Quantity {
    /// In digits, without separators of thousands.
    pub value: String,
    /// Its place among the configuration's units.
    pub unit: Option<usize>,
}

/// A number in words counts only before a unit, since "one" is as often a pronoun.
pub(super) fn in_text(text: &str, words: &Words) -> Vec<Quantity> {
    let Tokens(tokens) = Tokens::new(text);
    let unit_at = |tokens: &[String]| {
        let lengths = words.units.iter().map(|spellings| spellings.length_at_start(tokens));
        lengths
            .enumerate()
            .filter_map(|(unit, length)| Some((length?, unit)))
            .max()
            .map(|(_, unit)| unit)
    };
    let quantity = |(index, token): (usize, &String)| {
        let sign =
            index.checked_sub(1).filter(|&before| !tokens[before].contains(char::is_alphanumeric));
        let currency =
            sign.filter(|&sign| tokens[sign] != "%").and_then(|sign| unit_at(&tokens[sign..=sign]));
        let unit = currency.or_else(|| unit_at(&tokens[index + 1..]));
        let value = match words.numbers.iter().position(|number| number == token) {
            Some(value) if unit.is_some() => value.to_string(),
            _ if token.starts_with(|c: char| c.is_ascii_digit()) => digits(token),
            _ => return None,
        };
        Some(Quantity { value, unit })
    };
    tokens.iter().enumerate().filter_map(quantity).collect()
}

/// "1,000" is 1000, and "1,50" is 1.5.
fn digits(number: &str) -> String {
    let separates_thousands =
        number.split(',').skip(1).all(|group| group.find('.').unwrap_or(group.len()) == 3);
    let number = number.replace(',', if separates_thousands { "" } else { "." });
    number.parse::<f64>().map_or(number, |value| value.to_string())
}

impl Quantity {
    /// Whether `text` states it. A bare number there, as in "3 to 6 points" or a table, has any unit that the text names.
    pub(super) fn is_stated_in(&self, text: &str, words: &Words) -> bool {
        let agrees = |stated: &Self| match (self.unit, stated.unit) {
            (None, _) => true,
            (Some(unit), Some(stated)) => unit == stated,
            (Some(unit), None) => words.units[unit].occur_in(&Tokens::new(text)),
        };
        let spelt = self.value.parse().ok().and_then(|value: usize| words.numbers.get(value));
        in_text(text, words).iter().any(|stated| stated.value == self.value && agrees(stated))
            || (self.unit.is_none() && spelt.is_some_and(|word| Tokens::new(text).0.contains(word)))
    }
}
