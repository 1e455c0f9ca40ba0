//! What a paragraph's style makes of it.

use rustc_hash::FxHashMap;

use crate::error::Unreadable;
use crate::read::xml::{self, Attributes, Xml};

/// Word's outline level for text that is no heading.
const BODY_OUTLINE: usize = 9;
const MAX_INHERITANCE: usize = 10;

/// Properties that a paragraph has itself, or from its style.
#[derive(Clone, Copy, Default)]
pub(super) struct Properties {
    pub heading: Option<usize>,
    /// Zero is no list.
    pub list: Option<u32>,
    pub list_level: Option<u8>,
}

impl Properties {
    pub(super) fn read(&mut self, name: &str, attributes: Attributes) {
        match name {
            "outlineLvl" => {
                let level = attributes.parse("val").filter(|&level: &usize| level < BODY_OUTLINE);
                self.heading = self.heading.or(level.map(|level| level + 1));
            }
            "numId" => self.list = attributes.parse("val"),
            "ilvl" => self.list_level = attributes.parse("val"),
            _ => {}
        }
    }

    fn over(self, base: Self) -> Self {
        Self {
            heading: self.heading.or(base.heading),
            list: self.list.or(base.list),
            list_level: self.list_level.or(base.list_level),
        }
    }
}

/// Each style's own properties, and the style that it is based on.
pub(super) struct Styles(FxHashMap<String, (Properties, String)>);

impl Styles {
    pub(super) fn parse(part: &str) -> Result<Self, Unreadable> {
        let (mut styles, mut id) =
            (FxHashMap::<String, (Properties, String)>::default(), String::new());
        xml::walk(part, |event| {
            let Xml::Open(name, attributes) = event else { return };
            let value = |key| attributes.get(key).unwrap_or_default().into_owned();
            if name == "style" {
                id = value("styleId");
                styles.insert(id.clone(), Default::default());
            }
            let Some((properties, base)) = styles.get_mut(&id) else { return };
            match name {
                "basedOn" => *base = value("val"),
                "name" => {
                    properties.heading = match value("val").to_lowercase().as_str() {
                        "title" => Some(0),
                        name => name.strip_prefix("heading ").and_then(|level| level.parse().ok()),
                    }
                }
                _ => properties.read(name, attributes),
            }
        })?;
        Ok(Self(styles))
    }

    /// A paragraph's own properties over those of its style, which inherits its list.
    pub(super) fn resolve(&self, own: Properties, style: &str) -> Properties {
        let chain = std::iter::successors(self.0.get(style), |(_, base)| self.0.get(base));
        chain.take(MAX_INHERITANCE).enumerate().fold(own, |so_far, (depth, &(base, _))| {
            so_far.over(Properties { heading: base.heading.filter(|_| depth == 0), ..base })
        })
    }
}
