//! Plots the statistics as one HTML page that needs no other file.

use std::cmp::Reverse;

use minijinja::{Environment, context};
use serde::Serialize;

use super::{Group, Lengths, Stats};

const MAX_BARS: usize = 24;
const MAX_TASK_ROWS: usize = 8;
const MAX_BINS: usize = 40;

#[derive(Serialize)]
struct BarChart {
    title: &'static str,
    bars: Vec<(String, u64)>,
    left_out: usize,
}

#[derive(Serialize)]
struct Histogram {
    /// The share of the texts in each bin.
    bins: Vec<f64>,
    bin_width: usize,
    /// Whether the last bin also holds the few texts that are longer still.
    overflows: bool,
    mean: Option<f64>,
    median: Option<usize>,
}

type Measure = (&'static str, fn(&Group) -> &Lengths);

const MEASURES: [Measure; 3] = [
    ("Words in a question", |group| &group.question_words),
    ("Words in an option", |group| &group.option_words),
    ("Words in an open answer", |group| &group.answer_words),
];

impl Stats {
    /// A page of plots: the counts, the lengths by task, and clouds of the frequent words.
    pub fn to_html(&self, title: &str) -> String {
        let mut measures = MEASURES.to_vec();
        measures.retain(|(_, lengths)| lengths(&self.overall).count() > 0);
        let mut tasks: Vec<_> = self.by_task.iter().map(|(name, group)| (&**name, group)).collect();
        tasks.sort_by_key(|(_, group)| Reverse(group.samples));
        tasks.retain(|(_, group)| group.samples < self.overall.samples);

        let rows =
            [("All", &self.overall)].into_iter().chain(tasks.into_iter().take(MAX_TASK_ROWS));
        let rows = rows.map(|(name, group)| {
            let plots = measures.iter().map(|(_, of)| Histogram::new(of(group), of(&self.overall)));
            (name, plots.collect::<Vec<_>>())
        });
        let page = context! {
            title,
            stats => self,
            style => local_web::STYLE,
            charts => self.bar_charts(),
            measures => measures.iter().map(|(name, _)| name).collect::<Vec<_>>(),
            rows => rows.collect::<Vec<_>>(),
        };
        // The name's extension is what turns escaping on.
        Environment::new()
            .render_named_str("page.html", include_str!("page.html"), page)
            .expect("the template is fixed, and tested")
    }

    fn bar_charts(&self) -> Vec<BarChart> {
        let kinds = self.overall.by_kind.iter().map(|(kind, &count)| (kind.to_string(), count));
        let tasks = self.by_task.iter().map(|(name, group)| (name.clone(), group.samples));
        let mut letters = BarChart::largest_first("Right letters", self.right_letters.clone());
        letters.bars.sort();
        let mut charts = vec![
            BarChart::largest_first("Kinds of question", kinds),
            BarChart::largest_first("Tasks", tasks),
            letters,
            BarChart::largest_first("Categories", self.by_category.clone()),
        ];
        charts.retain(|chart| !chart.bars.is_empty());
        charts
    }
}

impl BarChart {
    fn largest_first(title: &'static str, bars: impl IntoIterator<Item = (String, u64)>) -> Self {
        let mut bars: Vec<_> = bars.into_iter().collect();
        bars.sort_by_key(|&(_, count)| Reverse(count));
        let left_out = bars.len().saturating_sub(MAX_BARS);
        bars.truncate(MAX_BARS);
        Self { title, bars, left_out }
    }
}

impl Histogram {
    /// The axis is that of `overall`, so that the plots in a column can be compared.
    fn new(lengths: &Lengths, overall: &Lengths) -> Self {
        let span = overall.quantile(0.995).unwrap_or(0) + 1;
        let bin_width = span.div_ceil(MAX_BINS);
        let mut bins = vec![0.0; span.div_ceil(bin_width)];
        let (last, texts) = (bins.len() - 1, lengths.count() as f64);
        for (length, &count) in lengths.histogram() {
            bins[(length / bin_width).min(last)] += count as f64 / texts;
        }
        let overflows = overall.quantile(1.0) >= Some(bins.len() * bin_width);
        Self { bins, bin_width, overflows, mean: lengths.mean(), median: lengths.quantile(0.5) }
    }
}
