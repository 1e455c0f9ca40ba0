//! `report.html`: one file, which loads nothing. The template escapes every text that it is given.

mod cards;
mod plots;
mod tables;

use std::path::Path;

use minijinja::{Environment, context};

use crate::scores::Sheet;
use crate::{Error, OnEvent, ReportOptions, Scores};

pub(crate) fn render(
    scores: &Scores,
    sheet: &Sheet,
    baseline: Option<&Sheet>,
    options: &ReportOptions,
    on_event: OnEvent,
) -> Result<String, Error> {
    let listing = cards::listing(sheet, baseline, options.listed_samples, on_event)?;
    let dataset = Path::new(&scores.run.data.path).file_name().unwrap_or_default();
    let values = context! {
        dataset => dataset.to_string_lossy(),
        run => scores.run,
        baseline => scores.baseline,
        counts => scores.overall.counts,
        warnings => scores.warnings,
        methods => scores.methods,
        bootstrap => scores.bootstrap,
        tables => tables::tables(scores),
        plots => plots::score_plots(scores),
        letters => plots::letter_plot(sheet),
        listing,
        style => [local_web::STYLE, include_str!("style.css")].concat(),
        script => include_str!("filter.js"),
    };
    let mut templates = Environment::new();
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    let page = templates.render_named_str("page.html", include_str!("page.html"), values);
    Ok(page.expect("the template fits its values"))
}
