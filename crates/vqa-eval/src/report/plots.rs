//! The numbers behind the page's bar charts. Positions are percentages of a chart's width.

use datasets::Kind;
use serde::Serialize;
use vlm_api::option_letter;

use crate::Scores;
use crate::scores::{Sheet, format_score};

#[derive(Serialize)]
pub(super) struct Plot<'a> {
    name: &'static str,
    bars: Vec<Bar<'a>>,
}

#[derive(Serialize)]
struct Bar<'a> {
    label: &'a str,
    is_nested: bool,
    text: String,
    end: f64,
    interval: Option<[f64; 2]>,
    marker: Option<f64>,
}

pub(super) fn score_plots(scores: &Scores) -> Vec<Plot<'_>> {
    let plot = |name: &'static str| {
        let bars = scores.lines().into_iter().filter_map(|line| {
            let value = *line.group.values.get(name)?;
            let interval = line.group.intervals.get(name);
            Some(Bar {
                label: line.label,
                is_nested: line.is_nested,
                text: format_score(name, value),
                end: position(value),
                interval: interval.map(|ends| [ends.low, ends.high].map(position)),
                marker: line
                    .group
                    .against_baseline
                    .get(name)
                    .map(|paired| position(paired.baseline)),
            })
        });
        Plot { name, bars: bars.collect() }
    };
    scores.headlines().map(plot).collect()
}

/// How often a letter is chosen and how often it is right. A gap shows position bias.
#[derive(Serialize)]
pub(super) struct Letter {
    label: char,
    text: String,
    end: f64,
    marker: f64,
}

pub(super) fn letter_plot(sheet: &Sheet) -> Vec<Letter> {
    let is_single = |&row: &usize| sheet.sample(row).kind() == Kind::SingleChoice;
    let rows: Vec<usize> = sheet.record.rows().filter(is_single).collect();
    let most_options = rows.iter().map(|&row| sheet.sample(row).options.len()).max().unwrap_or(0);
    let share = |holds: &dyn Fn(usize) -> bool| {
        rows.iter().filter(|&&row| holds(row)).count() as f64 / rows.len() as f64
    };
    let letter = |index| {
        let label = option_letter(index);
        let chosen = share(&|row| sheet.prediction(row).choices.contains(&label));
        let right = share(&|row| sheet.sample(row).right_options() == [index]);
        let text = format_score("share", chosen);
        Letter { label, text, end: position(chosen), marker: position(right) }
    };
    (0..most_options).map(letter).collect()
}

fn position(fraction: f64) -> f64 {
    (fraction.clamp(0.0, 1.0) * 1000.0).round() / 10.0
}
