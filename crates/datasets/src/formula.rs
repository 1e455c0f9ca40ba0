//! Keeps a cell's text from being run as a formula, in a way that reading undoes exactly.

use std::borrow::Cow;

/// Puts an apostrophe before a cell that a spreadsheet would evaluate.
///
/// A cell that looks guarded already gets another, so that reading it back never takes one too many.
pub fn guard(cell: &str) -> Cow<'_, str> {
    if needs_guard(cell) { format!("'{cell}").into() } else { cell.into() }
}

pub(crate) fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| needs_guard(rest)).unwrap_or(cell)
}

fn needs_guard(cell: &str) -> bool {
    let start = cell.trim_start_matches(|letter: char| letter == '\'' || letter.is_whitespace());
    start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}
