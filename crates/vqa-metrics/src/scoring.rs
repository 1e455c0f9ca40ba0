//! From items to scores: prepares the texts once and runs the metrics asked for.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use vlm_api::{Embedder, Vlm};

use crate::Metric::{self, *};
use crate::corpus::Texts;
use crate::{Error, Item, Scores, Series, TableOptions, Warning};
use crate::{bleu, cider, item, judge, ptb_tokens, rouge, semscore, vqa};

/// Below this many items, CIDEr's word weights are mostly noise.
const TINY_CORPUS: usize = 30;

/// What to compute, and with what.
#[derive(Clone)]
#[non_exhaustive]
pub struct ScoreOptions<'a> {
    /// [`Metric::DEFAULT`] unless changed.
    pub metrics: Vec<Metric>,
    /// Where WordNet and Meteor's tables come from.
    pub tables: TableOptions,
    /// For [`Metric::SemScore`], which is defined with [`SEMSCORE_MODEL`](crate::SEMSCORE_MODEL).
    pub embedder: Option<&'a dyn Embedder>,
    /// For [`Metric::GptScore`].
    pub judge: Option<&'a dyn Vlm>,
    /// A file that keeps the judge's replies. A later run asks only for those that it lacks.
    pub judge_log: Option<PathBuf>,
}

impl Default for ScoreOptions<'_> {
    fn default() -> Self {
        Self {
            metrics: Metric::DEFAULT.to_vec(),
            tables: TableOptions::default(),
            embedder: None,
            judge: None,
            judge_log: None,
        }
    }
}

impl ScoreOptions<'_> {
    /// These options with other metrics.
    pub fn with_metrics(self, metrics: impl Into<Vec<Metric>>) -> Self {
        Self { metrics: metrics.into(), ..self }
    }

    fn wants(&self, metric: Metric) -> bool {
        self.metrics.contains(&metric)
    }

    fn wanted(&self, among: &[Metric]) -> Vec<Metric> {
        among.iter().copied().filter(|&metric| self.wants(metric)).collect()
    }
}

/// How far a slow step has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The step, such as "Judging".
    pub task: &'static str,
    /// How much of it is done. It is over when this reaches `total`.
    pub done: usize,
    /// How much there is to do.
    pub total: usize,
}

impl Progress {
    pub(crate) fn new(task: &'static str, done: usize, total: usize) -> Self {
        Self { task, done, total }
    }
}

/// Receives news of downloading, scoring, embedding and judging.
pub type OnProgress<'a> = &'a mut dyn FnMut(Progress);

/// Scores the items as one corpus.
pub fn score(
    items: &[Item],
    options: &ScoreOptions,
    on_progress: OnProgress,
) -> Result<Scores, Error> {
    check(items, options)?;
    let mut scores = Scores { warnings: warnings(items, options), ..Scores::default() };
    score_words(items, options, &mut scores, on_progress)?;

    if let Some(embedder) = options.embedder.filter(|_| options.wants(SemScore)) {
        scores.series.insert(SemScore, semscore::semscore(items, embedder, on_progress)?);
        scores.methods.insert(SemScore, format!("embedder: {}", embedder.name()));
    }
    if let Some(judge) = options.judge.filter(|_| options.wants(GptScore)) {
        let ratings = judge::ratings(items, judge, options.judge_log.as_deref(), on_progress)?;
        let unparsed = ratings.iter().filter(|rating| rating.is_none()).count();
        scores
            .series
            .insert(GptScore, ratings.iter().map(|rating| rating.unwrap_or(0.0)).collect());
        let method = format!("judge: {}; prompt: {:?}", judge.name(), judge::INSTRUCTION);
        scores.methods.insert(GptScore, method);
        scores.unparsed_ratings = unparsed;
        scores.warnings.extend((unparsed > 0).then_some(Warning::Unrated { items: unparsed }));
    }
    Ok(scores)
}

fn check(items: &[Item], options: &ScoreOptions) -> Result<(), Error> {
    if items.is_empty() {
        return Err(Error::NoItems);
    }
    if let Some((index, flaw)) = item::first_flaw(items) {
        return Err(Error::Item { id: items[index].id.clone(), cause: flaw.to_string() });
    }
    if options.wants(SemScore) && options.embedder.is_none() {
        return Err(Error::ModelMissing { metric: SemScore, model: "an embedder" });
    }
    if options.wants(GptScore) && options.judge.is_none() {
        return Err(Error::ModelMissing { metric: GptScore, model: "a judge" });
    }
    Ok(())
}

/// Runs the metrics that need no model.
fn score_words(
    items: &[Item],
    options: &ScoreOptions,
    scores: &mut Scores,
    on_progress: OnProgress,
) -> Result<(), Error> {
    let tokens = LazyCell::new(|| Texts::new(items, ptb_tokens));
    let corpus = LazyCell::new(|| tokens.split(str::split_whitespace));

    let families: [(&[Metric], &dyn Fn() -> Vec<Series>); 6] = [
        (&[ExactMatch], &|| {
            vec![corpus.series(|pair| pair.references.contains(&pair.candidate).into())]
        }),
        (&Metric::BLEU, &|| bleu::bleu(&corpus).into()),
        (&[RougeL], &|| vec![rouge::rouge_l(&tokens)]),
        (&[Cider], &|| vec![cider::cider(&corpus)]),
        (&Metric::ROUGE_F, &|| rouge::rouge_f(items).into()),
        (&[VqaAccuracy], &|| {
            let answers = Texts::new(items, vqa::normalize);
            vec![answers.items().map(|(ours, right)| vqa::soft_accuracy(ours, right)).collect()]
        }),
    ];
    for (done, (metrics, compute)) in families.iter().enumerate() {
        on_progress(Progress::new("Scoring", done, families.len()));
        if !options.wanted(metrics).is_empty() {
            let computed = metrics.iter().copied().zip(compute());
            scores.series.extend(computed.filter(|&(metric, _)| options.wants(metric)));
        }
    }
    on_progress(Progress::new("Scoring", families.len(), families.len()));
    Ok(())
}

fn warnings(items: &[Item], options: &ScoreOptions) -> Vec<Warning> {
    static SCRIPTS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r"[\p{L}--\p{Latin}--\p{Common}]", r"[\p{Han}\p{Hiragana}\p{Katakana}]"]
            .map(|class| Regex::new(class).expect("the pattern is valid"))
    });
    let written_in = |script: usize| {
        let has_it = |text: &str| !text.is_ascii() && SCRIPTS[script].is_match(text);
        items.iter().filter(|item| item.texts().any(has_it)).count()
    };
    let mut warnings = Vec::new();
    if options.wants(Cider) && items.len() < TINY_CORPUS {
        warnings.push(Warning::TinyCorpus { items: items.len() });
    }
    let (metrics, count) = (options.wanted(&Metric::ROUGE_F), written_in(0));
    if count > 0 && !metrics.is_empty() {
        warnings.push(Warning::ScriptIgnored { metrics, items: count });
    }
    let by_word = [Bleu1, Bleu2, Bleu3, Bleu4, RougeL, MeteorNltk, Cider, SpiceApprox];
    let (metrics, count) = (options.wanted(&by_word), written_in(1));
    if count > 0 && !metrics.is_empty() {
        warnings.push(Warning::Unsegmented { metrics, items: count });
    }
    let count = items.iter().filter(|item| item.references.len() < 4).count();
    if count > 0 && options.wants(VqaAccuracy) {
        warnings.push(Warning::FewReferences { items: count });
    }
    warnings
}
