//! The page of a run's curves.

use minijinja::{Environment, context};
use serde::Serialize;

use crate::Record;

/// A longer curve is drawn through the means of runs of its points.
const MOST_POINTS: usize = 200;

#[derive(Serialize)]
struct Chart {
    title: &'static str,
    least: String,
    most: String,
    lines: Vec<Line>,
}

/// Points are shares of the chart's width and height.
#[derive(Serialize)]
struct Line {
    name: &'static str,
    points: Vec<(f32, f32)>,
}

type Series = (&'static str, fn(&Record) -> Option<f32>);

pub(crate) fn page(model: &str, history: &[Record]) -> String {
    let mut charts = vec![chart(
        "Cross-entropy",
        history,
        &[("training", |at| Some(at.hard)), ("validation", |at| at.validation)],
    )];
    if history.iter().any(|record| record.soft != 0.0) {
        charts.push(chart(
            "With the teacher",
            history,
            &[("KL divergence", |at| Some(at.soft)), ("weighted sum", |at| Some(at.loss))],
        ));
        charts.push(chart(
            "σ",
            history,
            &[("hard", |at| Some(at.sigma[0])), ("soft", |at| Some(at.sigma[1]))],
        ));
    }
    if history.iter().any(|record| record.gate.is_some()) {
        charts.push(chart("The fusion layer's gate", history, &[("", |at| at.gate)]));
    }
    charts.push(chart("Learning rate", history, &[("", |at| Some(at.learning_rate as f32))]));
    charts.push(chart("Gradient norm", history, &[("", |at| Some(at.gradient_norm))]));
    let page = Environment::new().render_named_str(
        "curves.html",
        include_str!("curves.html"),
        context! { style => local_web::STYLE, model, charts, steps => history.len() },
    );
    page.expect("the template is valid")
}

fn chart(title: &'static str, history: &[Record], series: &[Series]) -> Chart {
    let line = |&(name, value): &Series| {
        let all: Vec<_> = history
            .iter()
            .filter_map(|record| Some((record.step as f32 / history.len() as f32, value(record)?)))
            .collect();
        let mean = |run: &[(f32, f32)]| {
            (run[run.len() - 1].0, run.iter().map(|point| point.1).sum::<f32>() / run.len() as f32)
        };
        Line {
            name,
            points: all.chunks(all.len().div_ceil(MOST_POINTS).max(1)).map(mean).collect(),
        }
    };
    let mut lines: Vec<Line> =
        series.iter().map(line).filter(|line| !line.points.is_empty()).collect();
    let values = || lines.iter().flat_map(|line| &line.points).map(|point| point.1);
    let (least, most) =
        (values().fold(f32::INFINITY, f32::min), values().fold(f32::NEG_INFINITY, f32::max));
    let share = |value: f32| if most > least { (value - least) / (most - least) } else { 0.5 };
    lines.iter_mut().flat_map(|line| &mut line.points).for_each(|point| point.1 = share(point.1));
    let label = |value: f32| {
        if value != 0.0 && value.abs() < 0.01 {
            format!("{value:.1e}")
        } else {
            format!("{value:.2}")
        }
    };
    Chart { title, least: label(least), most: label(most), lines }
}
