//! The order and the look of scores, shared by the page and the terminal.

use std::collections::BTreeMap;
use std::fmt;

use datasets::Benchmark;

use super::{Group, Scores};

/// A row of a table.
pub(crate) struct Line<'a> {
    pub(crate) label: &'a str,
    /// Whether it is a category under the task above it.
    pub(crate) is_nested: bool,
    pub(crate) group: &'a Group,
}

impl Scores {
    /// Everything, then each task with its categories. What would repeat a line is left out.
    pub(crate) fn lines(&self) -> Vec<Line<'_>> {
        let mut lines = vec![Line { label: "All", is_nested: false, group: &self.overall }];
        let tasks: Vec<_> = parts(&self.by_task, &self.overall, false).collect();
        if tasks.is_empty() {
            lines.extend(parts(&self.by_category, &self.overall, false));
        }
        for task in tasks {
            let categories = parts(&task.group.by_category, task.group, true);
            lines.push(task);
            lines.extend(categories);
        }
        lines
    }

    /// The scores worth a plot, or a line for each category in a terminal.
    pub(crate) fn headlines(&self) -> impl Iterator<Item = &'static str> {
        let has = |name: &&str| self.overall.values.contains_key(*name);
        let open = ["gpt_score", "vqa_accuracy", "short_answer"].into_iter().find(has);
        let combined = has(&"open_score").then_some("safedrive_score");
        ["accuracy"].into_iter().filter(has).chain(open).chain(combined)
    }
}

/// In the papers' order, and then by name.
fn parts<'a>(
    groups: &'a BTreeMap<String, Group>,
    whole: &Group,
    is_nested: bool,
) -> impl Iterator<Item = Line<'a>> + use<'a> {
    let rank = |label: &str| {
        let tasks = Benchmark::ALL.iter().flat_map(|benchmark| benchmark.tasks());
        let mut labels = tasks.flat_map(|task| [&task.name].into_iter().chain(task.categories));
        labels.position(|&known| known == label).unwrap_or(usize::MAX)
    };
    let smaller = groups.iter().filter(|(_, group)| group.counts.samples < whole.counts.samples);
    let mut lines: Vec<_> =
        smaller.map(|(label, group)| Line { label, is_nested, group }).collect();
    lines.sort_by_key(|line| rank(line.label));
    lines.into_iter()
}

/// A percentage, but for CIDEr, which is not a fraction.
pub(crate) fn format_score(name: &str, value: f64) -> String {
    if name == "cider" { format!("{value:.3}") } else { format!("{:.1}", value * 100.0) }
}

pub(crate) fn format_difference(name: &str, value: f64) -> String {
    format!("{}{}", if value < 0.0 { "-" } else { "+" }, format_score(name, value.abs()))
}

impl fmt::Display for Scores {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (samples, confidence) =
            (self.overall.counts.samples, self.bootstrap.confidence * 100.0);
        writeln!(formatter, "{}, {samples} samples", self.run.model)?;
        if self.overall.values.is_empty() {
            return Ok(());
        }
        writeln!(formatter, "Percentages (cider: 0 to 10), with {confidence:.0}% intervals")?;

        let lines = self.lines();
        let mut rows = Vec::new();
        for name in self.overall.values.keys() {
            rows.push((name.clone(), describe(&self.overall, name)));
            if self.headlines().any(|headline| headline == name) {
                for line in lines[1..].iter().filter(|line| line.group.values.contains_key(name)) {
                    let indent = if line.is_nested { "    " } else { "  " };
                    let label = line.label.replace(char::is_control, " ");
                    rows.push((format!("{indent}{label}"), describe(line.group, name)));
                }
            }
        }
        let width = rows.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0).min(60);
        rows.iter().try_for_each(|(label, text)| writeln!(formatter, "{label:width$} {text}"))
    }
}

fn describe(group: &Group, name: &str) -> String {
    let score = |value| format_score(name, value);
    let interval = group.intervals.get(name);
    let interval = interval.map(|ends| format!("({} to {})", score(ends.low), score(ends.high)));
    let mut text = format!("{:>6}  {:17}", score(group.values[name]), interval.unwrap_or_default());
    if let Some(paired) = group.against_baseline.get(name) {
        let change = |value| format_difference(name, value);
        text += &format!("{:>6} on the baseline", change(paired.difference));
        if let (Some(ends), Some(p)) = (paired.interval, paired.p_value) {
            text += &format!(" ({} to {}, p = {p:.3})", change(ends.low), change(ends.high));
        }
    }
    text.trim_end().to_owned()
}
