//! The papers' result tables, with a row for each task and category.

use serde::Serialize;

use crate::scores::{format_difference, format_score};
use crate::{Group, Scores};

struct Layout {
    title: &'static str,
    note: &'static str,
    /// Each score's name and heading.
    columns: &'static [(&'static str, &'static str)],
}

const SAFEDRIVE: Layout = Layout {
    title: "Choice and open questions",
    note: "Laid out as in SafeDriveRAG. Open is the mean of R-1, R-L and SemScore, and the \
           SafeDrive Score weighs the choice and the open questions by their numbers.",
    columns: &[
        ("single_accuracy", "Single"),
        ("multiple_accuracy", "Multiple"),
        ("accuracy", "Choice"),
        ("circular_accuracy", "Every rotation"),
        ("rouge1_f", "R-1"),
        ("rougeL_f", "R-L"),
        ("semscore", "SemScore"),
        ("open_score", "Open"),
        ("safedrive_score", "SafeDrive Score"),
    ],
};

const ROAD_SCENE_VQA: Layout = Layout {
    title: "Open questions",
    note: "Laid out as in RoadSceneVQA. CIDEr runs from 0 to 10. SPICE is approximated by rules, \
           and does not compare with published SPICE.",
    columns: &[
        ("short_answer", "Short answer"),
        ("exact_match", "Exact match"),
        ("rouge_l", "ROUGE-L"),
        ("bleu_4", "BLEU-4"),
        ("meteor", "METEOR"),
        ("cider", "CIDEr"),
        ("spice_approx", "SPICE (approximate)"),
        ("gpt_score", "GPT-Score"),
    ],
};

const CODA_LM: Layout = Layout {
    title: "CODA-LM",
    note: "The judge's mean rating for each task. The questions and its prompt are not CODA-LM's own, so these do \
           not compare with the leaderboard.",
    columns: &[
        ("general_text_score", "General"),
        ("regional_text_score", "Regional: all"),
        ("regional_vehicle_score", "Vehicle"),
        ("regional_vru_score", "VRU"),
        ("regional_traffic_sign_score", "Sign"),
        ("suggestion_text_score", "Suggestion"),
    ],
};

#[derive(Serialize)]
pub(super) struct Table<'a> {
    title: &'a str,
    note: &'a str,
    headings: Vec<&'a str>,
    rows: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    label: &'a str,
    is_nested: bool,
    samples: usize,
    cells: Vec<Option<Cell>>,
}

#[derive(Serialize)]
struct Cell {
    value: String,
    interval: Option<[String; 2]>,
    change: Option<Change>,
}

#[derive(Serialize)]
struct Change {
    value: String,
    interval: Option<[String; 2]>,
    /// `better` or `worse` where the interval excludes zero.
    direction: &'static str,
    p_value: Option<String>,
}

pub(super) fn tables(scores: &Scores) -> Vec<Table<'_>> {
    let layouts = [SAFEDRIVE, ROAD_SCENE_VQA, CODA_LM];
    let is_laid_out = |name: &str| {
        layouts.iter().flat_map(|layout| layout.columns).any(|&(known, _)| known == name)
    };
    let others = scores.overall.values.keys().filter(|name| !is_laid_out(name));
    let others: Vec<_> = others.map(|name| (name.as_str(), name.as_str())).collect();

    let mut tables: Vec<_> = layouts
        .iter()
        .map(|layout| table(scores, layout.title, layout.note, layout.columns))
        .collect();
    // CODA-LM's columns are its tasks already.
    tables[2].rows.truncate(1);
    tables.push(table(scores, "Other scores", "", &others));
    tables.retain(|table| !table.rows.is_empty());
    tables
}

fn table<'a>(
    scores: &'a Scores,
    title: &'a str,
    note: &'a str,
    columns: &[(&str, &'a str)],
) -> Table<'a> {
    let present = columns.iter().filter(|(name, _)| scores.overall.values.contains_key(*name));
    let is_open_only = columns.iter().all(|(name, _)| *name != "accuracy");
    let rows = scores.lines().into_iter().map(|line| Row {
        label: line.label,
        is_nested: line.is_nested,
        samples: match is_open_only {
            true => line.group.counts.open,
            false => line.group.counts.samples,
        },
        cells: present.clone().map(|(name, _)| cell(line.group, name)).collect(),
    });
    let rows = rows.filter(|row| row.cells.iter().any(Option::is_some)).collect();
    Table { title, note, headings: present.map(|&(_, heading)| heading).collect(), rows }
}

fn cell(group: &Group, name: &str) -> Option<Cell> {
    let (score, difference) =
        (|value| format_score(name, value), |value| format_difference(name, value));
    let change = group.against_baseline.get(name).map(|paired| Change {
        value: difference(paired.difference),
        interval: paired.interval.map(|ends| [ends.low, ends.high].map(difference)),
        direction: match paired.interval {
            Some(ends) if ends.low > 0.0 => "better",
            Some(ends) if ends.high < 0.0 => "worse",
            _ => "",
        },
        p_value: paired.p_value.map(|p| format!("{p:.3}")),
    });
    Some(Cell {
        value: score(*group.values.get(name)?),
        interval: group.intervals.get(name).map(|ends| [ends.low, ends.high].map(score)),
        change,
    })
}
