//! XML as a stream of openings, closings and text.

use std::borrow::Cow;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion, escape};

use crate::error::Unreadable;

/// Names are without their namespace's prefix.
pub(super) enum Xml<'a> {
    Open(&'a str, Attributes<'a>),
    Close(&'a str),
    Text(&'a str),
}

#[derive(Clone, Copy)]
pub(super) struct Attributes<'a>(&'a BytesStart<'a>);

impl<'a> Attributes<'a> {
    pub(super) fn get(self, name: &str) -> Option<Cow<'a, str>> {
        let mut attributes = self.0.attributes();
        let mut attributes = attributes.with_checks(false).flatten();
        let found = attributes.find(|attribute| attribute.key.local_name().as_ref() == name)?;
        found.normalized_value(XmlVersion::Implicit1_0).ok()
    }

    pub(super) fn parse<T: std::str::FromStr>(self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }
}

pub(super) fn walk(xml: &str, mut visit: impl FnMut(Xml)) -> Result<(), Unreadable> {
    let damaged = |error: quick_xml::Error| Unreadable::Damaged(error.to_string());
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    // poppler lets bold and italic overlap.
    reader.config_mut().check_end_names = false;
    loop {
        match reader.read_event().map_err(damaged)? {
            Event::Start(tag) => visit(Xml::Open(tag.local_name().as_ref(), Attributes(&tag))),
            Event::End(tag) => visit(Xml::Close(tag.local_name().as_ref())),
            Event::Text(text) => visit(Xml::Text(&text)),
            Event::GeneralRef(name) => {
                visit(Xml::Text(&escape::unescape(&format!("&{};", &*name)).unwrap_or_default()));
            }
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}
