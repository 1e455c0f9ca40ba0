//! What a page's own styles hide or strike out. Linked style sheets and conditional rules are not read.

use std::sync::LazyLock;

use regex::Regex;
use scraper::{ElementRef, Html, Selector};

/// Each element is tried against each rule, so only so many hide anything.
const MAX_RULES: usize = 200;

static HIDES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(?:^|[;\s])(?:display\s*:\s*none|visibility\s*:\s*hidden|text-decoration[a-z-]*\s*:[^;]*line-through)")
        .expect("the pattern is valid")
});

#[derive(Default)]
pub(super) struct Hiding {
    hidden: Vec<Selector>,
    /// Rules after the first that hides which set a display, and so may undo it.
    shown: Vec<Selector>,
}

impl Hiding {
    pub(super) fn of(page: &Html) -> Self {
        static COMMENT: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?s)/\*.*?\*/").expect("the pattern is valid"));
        let sheets = Selector::parse("style:not([media]), style[media=screen], style[media=all]")
            .expect("the selector is valid");
        let text: String = page.select(&sheets).flat_map(|sheet| sheet.text()).collect();
        let (mut hiding, mut depth) = (Self::default(), 0usize);
        for rule in COMMENT.replace_all(&text, "").split('}') {
            let was_outside = depth == 0;
            depth = (depth + rule.matches('{').count()).saturating_sub(1);
            let Some((selectors, body)) = rule.rsplit_once('{') else { continue };
            let rules = match HIDES.is_match(body) {
                true if was_outside && depth == 0 => &mut hiding.hidden,
                false if body.contains("display") && !hiding.hidden.is_empty() => &mut hiding.shown,
                _ => continue,
            };
            if rules.len() < MAX_RULES {
                rules.extend(
                    selectors.rsplit(['{', ';']).next().and_then(|css| Selector::parse(css).ok()),
                );
            }
        }
        hiding
    }

    pub(super) fn hides(&self, element: ElementRef) -> bool {
        let style = element.attr("style").unwrap_or_default();
        let matches = |rules: &[Selector]| rules.iter().any(|rule| rule.matches(&element));
        HIDES.is_match(style)
            || matches(&self.hidden) && !style.contains("display") && !matches(&self.shown)
    }
}
