//! From items to scores: prepares the texts once and runs the metrics asked for.

use std::cell::LazyCell;
use std::iter::zip;
use std::num::NonZero;
use std::path::PathBuf;

use vlm_api::{Embedder, Vlm};

use crate::Metric::{self, *};
use crate::corpus::Texts;
use crate::tables::{Paraphrases, Synsets, WordNet};
use crate::{Error, Item, Scores, Series, TableOptions, Warning};
use crate::{
    bleu, cider, item, judge, meteor, meteor_nltk, ptb_tokens, rouge, semscore, spice, vqa, warning,
};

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
    /// How many answers the judge is asked about at once.
    pub judge_concurrency: NonZero<usize>,
}

impl Default for ScoreOptions<'_> {
    fn default() -> Self {
        Self {
            metrics: Metric::DEFAULT.to_vec(),
            tables: TableOptions::default(),
            embedder: None,
            judge: None,
            judge_log: None,
            judge_concurrency: NonZero::<usize>::MIN,
        }
    }
}

impl ScoreOptions<'_> {
    /// These options with other metrics.
    pub fn with_metrics(self, metrics: impl Into<Vec<Metric>>) -> Self {
        Self { metrics: metrics.into(), ..self }
    }

    pub(crate) fn wants(&self, metric: Metric) -> bool {
        self.metrics.contains(&metric)
    }

    pub(crate) fn wanted(&self, among: &[Metric]) -> Vec<Metric> {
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
    let mut scores = Scores { warnings: warning::about(items, options), ..Scores::default() };
    score_words(items, options, &mut scores, on_progress)?;

    if let Some(embedder) = options.embedder.filter(|_| options.wants(SemScore)) {
        scores.series.insert(SemScore, semscore::semscore(items, embedder, on_progress)?);
        scores.methods.insert(SemScore, format!("embedder: {}", embedder.name()));
    }
    if let Some(judge) = options.judge.filter(|_| options.wants(GptScore)) {
        let ratings = judge::ratings(items, judge, options, on_progress)?;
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
    let Tables { wordnet, synsets, paraphrases } = Tables::load(options, scores, on_progress)?;
    let tokens = LazyCell::new(|| Texts::new(items, ptb_tokens));
    let corpus = LazyCell::new(|| tokens.split(str::split_whitespace));

    let metrics = options.wanted(Metric::ALL);
    let metrics: Vec<_> =
        metrics.iter().filter(|metric| ![SemScore, GptScore].contains(metric)).collect();
    // The first step is to tokenise.
    let steps = metrics.len() + 1;
    for (done, &&metric) in metrics.iter().enumerate() {
        on_progress(Progress::new("Scoring", done, steps));
        let computed: Vec<(Metric, Series)> = match metric {
            // It came with the first of its family.
            _ if scores.series.contains_key(&metric) => continue,
            Bleu1 | Bleu2 | Bleu3 | Bleu4 => zip(Metric::BLEU, bleu::bleu(&corpus)).collect(),
            Rouge1F | Rouge2F | RougeLF => zip(Metric::ROUGE_F, rouge::rouge_f(items)).collect(),
            ExactMatch => vec![(
                metric,
                corpus.series(|pair| pair.references.contains(&pair.candidate).into()),
            )],
            ShortAnswer => vec![(metric, crate::short_answer::short_answer(items))],
            RougeL => vec![(metric, rouge::rouge_l(&tokens))],
            Cider => vec![(metric, cider::cider(&corpus))],
            Meteor => vec![(
                metric,
                meteor::meteor(items, &tokens, synsets.as_ref(), paraphrases.as_ref())?,
            )],
            MeteorNltk => vec![(metric, meteor_nltk::meteor_nltk(&corpus, wordnet.as_ref())?)],
            SpiceApprox => vec![(metric, spice::spice_approx(items, wordnet.as_ref())?)],
            VqaAccuracy => vec![(metric, vqa::vqa_accuracy(items))],
            SemScore | GptScore => continue,
        };
        scores.series.extend(computed.into_iter().filter(|&(metric, _)| options.wants(metric)));
    }
    on_progress(Progress::new("Scoring", steps, steps));
    Ok(())
}

/// The tables that the chosen metrics need and that could be had.
#[derive(Default)]
struct Tables {
    wordnet: Option<WordNet>,
    synsets: Option<Synsets>,
    paraphrases: Option<Paraphrases>,
}

impl Tables {
    /// Notes in `scores` which stages will run, and why others will not.
    fn load(
        options: &ScoreOptions,
        scores: &mut Scores,
        on_progress: OnProgress,
    ) -> Result<Self, Error> {
        let mut tables = Self::default();
        let mut warn = |metrics: &[Metric], reason| {
            let warning = Warning::TableMissing { metrics: metrics.to_vec(), reason };
            if !scores.warnings.contains(&warning) {
                scores.warnings.push(warning);
            }
        };
        if options.wants(Meteor) {
            let (synsets, paraphrases) = options.tables.meteor(on_progress)?;
            tables.synsets = synsets.map_err(|reason| warn(&[Meteor], reason)).ok();
            tables.paraphrases = paraphrases.map_err(|reason| warn(&[Meteor], reason)).ok();
        }
        let users = options.wanted(&[MeteorNltk, SpiceApprox]);
        if !users.is_empty() {
            let wordnet = options.tables.wordnet(on_progress)?;
            tables.wordnet = wordnet.map_err(|reason| warn(&users, reason)).ok();
        }
        let methods = [
            (
                Meteor,
                meteor::describe_stages(tables.synsets.is_some(), tables.paraphrases.is_some()),
            ),
            (MeteorNltk, meteor::describe_stages(tables.wordnet.is_some(), false)),
            (SpiceApprox, spice::describe(tables.wordnet.is_some())),
        ];
        scores.methods.extend(methods.into_iter().filter(|&(metric, _)| options.wants(metric)));
        Ok(tables)
    }
}
