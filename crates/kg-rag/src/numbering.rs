//! How laws and manuals number their parts: divisions such as chapters and articles, and the items of lists.

use std::sync::LazyLock;

use regex::Regex;

/// The heading level of the highest division. The levels above are for headings that a document marks as such.
const FIRST_LEVEL: usize = 5;
/// The level of an article, and of a heading that is known only by its looks.
pub(crate) const ARTICLE_LEVEL: usize = FIRST_LEVEL + DIVISIONS.len() - 1;

/// From the highest down: the words that go before a number, and the characters that go after one.
const DIVISIONS: [(&str, &str); 4] = [
    (
        "part|teil|partie|parte|deel|phần|часть|annex|annexe|anexo|anlage|allegato|appendix|schedule|phụ lục",
        "编編篇",
    ),
    ("chapter|kapitel|chapitre|capítulo|capitolo|capo|hoofdstuk|chương|rozdział|глава", "章"),
    ("section|abschnitt|sección|seção|sezione|afdeling|mục|раздел", "节節"),
    (r"article|art\.|artikel|artículo|artigo|articolo|điều|статья|rule|regulation|regel|§", "条條"),
];
const HAN_DIGITS: [char; 10] = ['零', '一', '二', '三', '四', '五', '六', '七', '八', '九'];
const HAN_UNITS: [(char, u32); 3] = [('千', 1000), ('百', 100), ('十', 10)];
const HAN_NUMBER: &str = "[零〇一二三四五六七八九十百千]{1,8}";

static ITEM: LazyLock<Regex> = LazyLock::new(|| {
    let western = r"[-–*+•▪◦●■\u{f0b7}]|[0-9]{1,3}[.)]|\(?\p{Ll}{1,2}\)|\([0-9]{1,3}[a-z]?\)";
    let eastern =
        format!(r"[(（]{HAN_NUMBER}[)）]|（[0-9]{{1,3}}）|(?:{HAN_NUMBER}|[0-9]{{1,3}})、|[①-⑳]");
    Regex::new(&format!(r"^(?:(?:{western})\s+|(?:{eastern})\s*)")).expect("the pattern is valid")
});

/// The length of the bullet or number that opens an item of a list, with the space after it.
pub(crate) fn item_label(text: &str) -> Option<usize> {
    ITEM.find(text).map(|label| label.end())
}

/// The label that opens a chapter, an article or the like.
#[derive(Clone, Copy)]
pub(crate) struct Division {
    pub level: usize,
    /// Where the label ends, and where what follows it starts.
    pub label_end: usize,
    pub rest: usize,
}

/// `None` also where the label only opens a sentence, as in "Article 5 applies to trams".
pub(crate) fn division(text: &str) -> Option<Division> {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        let number = r"[0-9]+(?:[.-][0-9]+)*[a-zA-Z]?[º°]?|[IVXLC]+";
        let labels = DIVISIONS.map(|(words, marks)| {
            format!(r"((?i:{words})\s*(?:{number})|第\s*(?:{HAN_NUMBER}|[0-9０-９-]+)\s*[{marks}](?:[之の](?:{HAN_NUMBER}|[0-9]+))?)")
        });
        let after = r"(?:[.:：]?\s*$|(?:\s*[.:：–—-]){0,2}\s+(?<rest>(?:[(（]?[0-9]+[.)）]\s*)?[(（]?[\p{Lu}\p{Lo}“«「]))";
        Regex::new(&format!("^(?:{}){after}", labels.join("|"))).expect("the pattern is valid")
    });
    let found = LABEL.captures(text).filter(|_| !text.starts_with(char::is_lowercase))?;
    let (rank, label) = (0..DIVISIONS.len()).find_map(|rank| Some((rank, found.get(rank + 1)?)))?;
    let rest = found.name("rest").map_or(text.len(), |rest| rest.start());
    Some(Division { level: FIRST_LEVEL + rank, label_end: label.end(), rest })
}

/// Each label of the form 第十二条 in `text`: where it starts, and one name for all its spellings.
pub(crate) fn han_labels(text: &str) -> impl Iterator<Item = (usize, String)> {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        let marks = DIVISIONS.map(|(_, marks)| marks).concat();
        Regex::new(&format!(r"第\s*({HAN_NUMBER}|[0-9]{{1,6}}(?:-[0-9]+)?)\s*([{marks}])"))
            .expect("the pattern is valid")
    });
    LABEL.captures_iter(text).filter_map(|found| {
        let (_, marks) = DIVISIONS.iter().find(|(_, marks)| marks.contains(&found[2]))?;
        let number =
            if found[1].is_ascii() { found[1].to_owned() } else { from_han(&found[1]).to_string() };
        Some((found.get(0)?.start(), format!("{} {number}", marks.chars().next()?)))
    })
}

fn from_han(number: &str) -> u32 {
    let (mut total, mut digits) = (0u32, 0u32);
    for c in number.chars() {
        match HAN_UNITS.iter().find(|(unit, _)| *unit == c) {
            Some((_, value)) => {
                total =
                    total.saturating_add(value.saturating_mul(std::mem::take(&mut digits).max(1)))
            }
            None => {
                digits = 10 * digits
                    + HAN_DIGITS.iter().position(|&digit| digit == c).unwrap_or(0) as u32
            }
        }
    }
    total.saturating_add(digits)
}

/// A way to write the numbers of a list.
#[derive(Clone, Copy, Default)]
pub(crate) enum Numerals {
    #[default]
    Decimal,
    Letters {
        capital: bool,
    },
    Roman {
        capital: bool,
    },
    Han,
}

impl Numerals {
    pub(crate) fn write(self, number: u32) -> String {
        let in_case = |text: String, capital| if capital { text.to_uppercase() } else { text };
        match (self, number) {
            (Self::Letters { capital }, 1..=260) => {
                let letter = char::from(b'a' + ((number - 1) % 26) as u8);
                in_case(letter.to_string().repeat(number.div_ceil(26) as usize), capital)
            }
            (Self::Roman { capital }, 1..4000) => in_case(roman(number), capital),
            (Self::Han, 1..10_000) => han(number),
            _ => number.to_string(),
        }
    }
}

fn roman(mut number: u32) -> String {
    let values = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    let signs = ["m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"];
    let mut text = String::new();
    for (value, sign) in values.into_iter().zip(signs) {
        text += &sign.repeat((number / value) as usize);
        number %= value;
    }
    text
}

fn han(number: u32) -> String {
    let mut text = String::new();
    for (unit, value) in
        HAN_UNITS.map(|(unit, value)| (Some(unit), value)).into_iter().chain([(None, 1)])
    {
        match number / value % 10 {
            0 if text.is_empty() || text.ends_with('零') || number.is_multiple_of(value) => {}
            0 => text.push('零'),
            1 if value == 10 && text.is_empty() => text.push('十'),
            digit => text.extend([Some(HAN_DIGITS[digit as usize]), unit].into_iter().flatten()),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_and_read_in_each_system() {
        let written = [10, 12, 20, 105, 110, 1001].map(han);
        assert_eq!(written, ["十", "十二", "二十", "一百零五", "一百一十", "一千零一"]);
        assert!((1..10_000).all(|number| from_han(&han(number)) == number));
        assert_eq!(Numerals::Roman { capital: true }.write(1949), "MCMXLIX");
        assert_eq!(Numerals::Letters { capital: false }.write(28), "bb");
    }

    #[test]
    fn a_label_that_opens_a_sentence_is_no_division() {
        for text in [
            "Article 12. Speed",
            "§ 5a",
            "CHAPITRE IV – Vitesse",
            "第 12 條",
            "第十条　停车",
            "Rule 3 (1) Stop.",
        ] {
            assert!(division(text).is_some(), "{text}");
        }
        for text in [
            "Article 5 applies.",
            "Section 5 (2) applies.",
            "第十条规定的车辆",
            "Particle 5",
            "rule 3. Stop.",
        ] {
            assert!(division(text).is_none(), "{text}");
        }
    }
}
