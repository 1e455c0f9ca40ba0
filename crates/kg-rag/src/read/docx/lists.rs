//! The numbers that Word puts before paragraphs. The file holds only the rules for counting.

use rustc_hash::FxHashMap;

use crate::error::Unreadable;
use crate::numbering::Numerals;
use crate::read::xml::{self, Xml};

const LEVELS: usize = 9;
const MAX_PATTERN_BYTES: usize = 100;

#[derive(Clone, Default)]
struct Level {
    start: u32,
    /// `None` for a bullet.
    numerals: Option<Numerals>,
    /// Such as `Article %1.%2`.
    pattern: String,
    /// The style whose paragraphs are at this level.
    style: String,
    /// Whether the outer levels' numbers are decimal here.
    is_legal: bool,
    never_restarts: bool,
}

/// An `abstractNum`, which all the lists that are made from it count in together, or a list's changes to one.
#[derive(Default)]
struct Scheme {
    levels: [Option<Level>; LEVELS],
    counts: [Option<u32>; LEVELS],
    /// The style of lists that it defines, or that it defers to.
    defines: Option<String>,
    defers_to: Option<String>,
}

#[derive(Default)]
struct List {
    scheme: u32,
    changes: Scheme,
    /// Where each level starts again, until it has.
    restarts: [Option<u32>; LEVELS],
}

#[derive(Default)]
pub(super) struct Lists {
    schemes: FxHashMap<u32, Scheme>,
    lists: FxHashMap<u32, List>,
}

impl Lists {
    pub(super) fn parse(part: &str) -> Result<Self, Unreadable> {
        let (mut all, mut open) = (Self::default(), List::default());
        let (mut id, mut depth) = (0, 0);
        xml::walk(part, |event| match event {
            Xml::Open(name, attributes) => {
                let text = || attributes.get("val").unwrap_or_default().into_owned();
                let number = attributes.parse::<u32>("val");
                match (name, &mut open.changes.levels[depth]) {
                    ("abstractNum", _) => id = attributes.parse("abstractNumId").unwrap_or(0),
                    ("num", _) => id = attributes.parse("numId").unwrap_or(0),
                    ("abstractNumId", _) => open.scheme = number.unwrap_or(0),
                    ("styleLink", _) => open.changes.defines = Some(text()),
                    ("numStyleLink", _) => open.changes.defers_to = Some(text()),
                    ("lvl" | "lvlOverride", _) => {
                        depth = attributes.parse("ilvl").unwrap_or(0).min(LEVELS - 1);
                        let level = Level { numerals: Some(Numerals::Decimal), ..Level::default() };
                        open.changes.levels[depth] = (name == "lvl").then_some(level);
                    }
                    ("startOverride", _) => open.restarts[depth] = number,
                    ("start", Some(level)) => level.start = number.unwrap_or(1),
                    ("numFmt", Some(level)) => level.numerals = numerals(&text()),
                    ("lvlText", Some(level)) if text().len() <= MAX_PATTERN_BYTES => {
                        level.pattern = text()
                    }
                    ("pStyle", Some(level)) => level.style = text(),
                    ("isLgl", Some(level)) => level.is_legal = true,
                    ("lvlRestart", Some(level)) => level.never_restarts = number == Some(0),
                    _ => {}
                }
            }
            Xml::Close("abstractNum") => {
                _ = all.schemes.insert(id, std::mem::take(&mut open).changes)
            }
            Xml::Close("num") => _ = all.lists.insert(id, std::mem::take(&mut open)),
            _ => {}
        })?;
        let defined: FxHashMap<&String, u32> = all
            .schemes
            .iter()
            .filter_map(|(&id, scheme)| Some((scheme.defines.as_ref()?, id)))
            .collect();
        for list in all.lists.values_mut() {
            let style = all.schemes.get(&list.scheme).and_then(|scheme| scheme.defers_to.as_ref());
            list.scheme =
                style.and_then(|style| defined.get(style)).copied().unwrap_or(list.scheme);
        }
        Ok(all)
    }

    /// The level at which a list has this style.
    pub(super) fn level_of(&self, list: u32, style: &str) -> Option<usize> {
        let levels = &self.schemes.get(&self.lists.get(&list)?.scheme)?.levels;
        levels.iter().position(|level| {
            level.as_ref().is_some_and(|level| !style.is_empty() && level.style == style)
        })
    }

    /// Counts a paragraph, and gives its label unless that is a bullet.
    pub(super) fn next(&mut self, list: u32, depth: usize) -> Option<String> {
        let List { scheme, changes, restarts } =
            self.lists.get_mut(&list).filter(|_| depth < LEVELS)?;
        let Scheme { levels, counts, .. } = self.schemes.get_mut(scheme)?;
        let level_at = |depth: usize| changes.levels[depth].as_ref().or(levels[depth].as_ref());
        let level = level_at(depth)?;

        let following = counts[depth].map(|count| count.saturating_add(1));
        counts[depth] = restarts[depth].take().or(following).or(Some(level.start));
        for (inner, count) in counts.iter_mut().enumerate().skip(depth + 1) {
            count.take_if(|_| level_at(inner).is_none_or(|level| !level.never_restarts));
        }
        level.numerals?;
        let mut label = level.pattern.clone();
        for (outer, count) in counts.iter_mut().enumerate().take(depth + 1) {
            let Some(Level { start, numerals, .. }) = level_at(outer) else { continue };
            let numerals = numerals.filter(|_| !level.is_legal).unwrap_or_default();
            label = label
                .replace(&format!("%{}", outer + 1), &numerals.write(*count.get_or_insert(*start)));
        }
        Some(label)
    }
}

fn numerals(format: &str) -> Option<Numerals> {
    let capital = format.starts_with("upper");
    Some(match format {
        "bullet" | "none" => return None,
        "lowerLetter" | "upperLetter" => Numerals::Letters { capital },
        "lowerRoman" | "upperRoman" => Numerals::Roman { capital },
        _ if format.contains("Counting") || format == "ideographDigital" => Numerals::Han,
        _ => Numerals::Decimal,
    })
}
