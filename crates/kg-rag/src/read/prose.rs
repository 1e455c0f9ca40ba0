use std::ops::Range;

/// A block's text without its markup, which knows where each part of it came from.
#[derive(Default)]
pub(crate) struct Prose {
    text: String,
    runs: Vec<Run>,
}

struct Run {
    /// Where it starts in the prose.
    start: usize,
    source: Range<usize>,
    verbatim: bool,
}

impl Prose {
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Appends `text`, which stands for `source[span]`.
    pub(super) fn push(&mut self, text: &str, source: &str, span: Range<usize>) {
        if !text.is_empty() {
            let verbatim = source[span.clone()] == *text;
            self.runs.push(Run { start: self.text.len(), source: span, verbatim });
            self.text.push_str(text);
        }
    }

    /// The part of the source that a non-empty range of the prose stands for.
    pub(crate) fn source_of(&self, range: Range<usize>) -> Range<usize> {
        let (first, last) = (self.run_at(range.start), self.run_at(range.end - 1));
        let skipped = if first.verbatim { range.start - first.start } else { 0 };
        let taken = if last.verbatim { range.end - last.start } else { last.source.len() };
        first.source.start + skipped..last.source.start + taken
    }

    /// A range of the prose, which still knows where it came from.
    pub(super) fn part(&self, range: Range<usize>, source: &str) -> Self {
        let ends = self.runs.iter().skip(1).map(|run| run.start).chain([self.text.len()]);
        let mut part = Self::default();
        for (run, end) in self.runs.iter().zip(ends) {
            let kept = run.start.max(range.start)..end.min(range.end);
            if !kept.is_empty() {
                part.push(&self.text[kept.clone()], source, self.source_of(kept));
            }
        }
        part
    }

    fn run_at(&self, offset: usize) -> &Run {
        &self.runs[self.runs.partition_point(|run| run.start <= offset) - 1]
    }
}
