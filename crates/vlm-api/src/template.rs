/// Puts values in for `{names}` in one pass, so that a value's own braces stay text.
pub fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = template.split('{');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        let known = piece.split_once('}').and_then(|(name, rest)| {
            Some((values.iter().find(|(known, _)| *known == name)?.1, rest))
        });
        let (value, rest) = known.unwrap_or(("{", piece));
        text + value + rest
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_not_filled_in_again() {
        assert_eq!(fill("{a} {b} {c} {", &[("a", "{b}"), ("b", "2")]), "{b} 2 {c} {");
    }
}
