//! A comparison as one table, with a row for each run and score.

use super::Comparison;
use crate::scores::{format_difference, format_score};
use crate::{Difference, Group};

/// How a table is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableFormat {
    /// Aligned columns, in percent.
    #[default]
    Text,
    /// A column for each number, unrounded and as in `scores.json`.
    Csv,
    /// A `tabular` that needs no package, in percent.
    Latex,
}

struct Row<'a> {
    /// The score, the samples that it is over, and the run.
    labels: [&'a str; 3],
    group: &'a Group,
}

const HEADINGS: [&str; 9] =
    ["Score", "Of", "Run", "Samples", "Value", "Interval", "Difference", "Interval", "p"];
const CSV_HEADINGS: [&str; 11] = [
    "score",
    "group",
    "run",
    "samples",
    "value",
    "low",
    "high",
    "difference",
    "difference_low",
    "difference_high",
    "p_value",
];

impl Comparison {
    /// The table of the scores with these names, or with none, of the main ones. `by_category` adds rows for each
    /// task and category.
    pub fn table(&self, format: TableFormat, scores: &[&str], by_category: bool) -> String {
        let rows = self.rows(scores, by_category);
        let shown = || {
            [HEADINGS.map(String::from)]
                .into_iter()
                .chain(rows.iter().map(Row::cells))
                .collect::<Vec<_>>()
        };
        match format {
            TableFormat::Text => text(&shown()),
            TableFormat::Latex => latex(&shown()),
            TableFormat::Csv => csv(&rows),
        }
    }

    fn rows<'a>(&'a self, wanted: &[&'a str], by_category: bool) -> Vec<Row<'a>> {
        let mut names = wanted.to_vec();
        for name in
            self.runs.iter().flat_map(|run| run.scores.headlines()).filter(|_| wanted.is_empty())
        {
            names.extend((!names.contains(&name)).then_some(name));
        }
        let mut rows = Vec::new();
        for name in names {
            let mut of_score: Vec<(usize, Row)> = Vec::new();
            for run in &self.runs {
                let lines = run.scores.lines().into_iter().enumerate();
                let lines = lines.filter(|(place, line)| {
                    (by_category || *place == 0) && line.group.values.contains_key(name)
                });
                of_score.extend(lines.map(|(place, line)| {
                    (place, Row { labels: [name, line.label, &run.name], group: line.group })
                }));
            }
            of_score.sort_by_key(|&(place, _)| place);
            rows.extend(of_score.into_iter().map(|(_, row)| row));
        }
        rows
    }
}

impl Row<'_> {
    fn paired(&self) -> Option<&Difference> {
        self.group.against_baseline.get(self.labels[0])
    }

    fn cells(&self) -> [String; 9] {
        let (name, paired) = (self.labels[0], self.paired());
        let [score, group, run] = self.labels.map(|label| label.replace(char::is_control, " "));
        let range = |ends: Option<&vqa_metrics::Interval>, format: fn(&str, f64) -> String| {
            ends.map(|ends| format!("{} to {}", format(name, ends.low), format(name, ends.high)))
                .unwrap_or_default()
        };
        let p_value = |p: f64| if p < 0.0005 { "<0.001".to_owned() } else { format!("{p:.3}") };
        [
            score,
            group,
            run,
            self.group.counts.samples.to_string(),
            format_score(name, self.group.values[name]),
            range(self.group.intervals.get(name), format_score),
            paired.map(|paired| format_difference(name, paired.difference)).unwrap_or_default(),
            range(paired.and_then(|paired| paired.interval.as_ref()), format_difference),
            paired.and_then(|paired| paired.p_value).map(p_value).unwrap_or_default(),
        ]
    }

    fn numbers(&self) -> [Option<f64>; 8] {
        let (name, paired) = (self.labels[0], self.paired());
        let (own, of_difference) =
            (self.group.intervals.get(name), paired.and_then(|paired| paired.interval));
        [
            Some(self.group.counts.samples as f64),
            Some(self.group.values[name]),
            own.map(|ends| ends.low),
            own.map(|ends| ends.high),
            paired.map(|paired| paired.difference),
            of_difference.map(|ends| ends.low),
            of_difference.map(|ends| ends.high),
            paired.and_then(|paired| paired.p_value),
        ]
    }
}

fn text(rows: &[[String; 9]]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; 9] = std::array::from_fn(width);
    let line = |row: &[String; 9]| {
        let cells =
            row.iter().zip(widths).enumerate().map(|(column, (cell, width))| match column {
                ..3 => format!("{cell:width$}"),
                _ => format!("{cell:>width$}"),
            });
        Vec::from_iter(cells).join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn latex(rows: &[[String; 9]]) -> String {
    let escape = |letter: char| match letter {
        '\\' => r"\textbackslash{}".to_owned(),
        '~' => r"\textasciitilde{}".to_owned(),
        '^' => r"\textasciicircum{}".to_owned(),
        '<' | '>' | '|' => format!("${letter}$"),
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!(r"\{letter}"),
        _ => letter.to_string(),
    };
    let line = |row: &[String; 9]| {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let cell: String = cell.chars().map(escape).collect();
            if column < 3 { cell } else { cell.replace('-', "$-$") }
        });
        Vec::from_iter(cells).join(" & ") + " \\\\\n"
    };
    let (head, body) = (line(&rows[0]), String::from_iter(rows[1..].iter().map(line)));
    format!(
        "\\begin{{tabular}}{{lllrrrrrr}}\n\\hline\n{head}\\hline\n{body}\\hline\n\\end{{tabular}}\n"
    )
}

fn csv(rows: &[Row]) -> String {
    const IN_MEMORY: &str = "memory takes any write";
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(CSV_HEADINGS).expect(IN_MEMORY);
    for row in rows {
        let labels = row.labels.map(|label| datasets::guard_formula(label).into_owned());
        let numbers =
            row.numbers().map(|number| number.map(|number| number.to_string()).unwrap_or_default());
        writer.write_record(labels.iter().chain(&numbers)).expect(IN_MEMORY);
    }
    String::from_utf8(writer.into_inner().expect(IN_MEMORY)).expect("the cells are text")
}
