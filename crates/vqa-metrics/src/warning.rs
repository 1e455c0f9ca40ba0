use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use crate::Metric::{self, *};
use crate::{Item, ScoreOptions};

/// Below this many items, CIDEr's word weights are mostly noise.
const TINY_CORPUS: usize = 30;

/// A reason to read a score with care.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// CIDEr weighs words by how rare they are in the corpus, and this one is too small to tell.
    TinyCorpus {
        /// The corpus's size.
        items: usize,
    },
    /// Some texts are in a script, such as Chinese or Cyrillic, that these metrics drop.
    ScriptIgnored {
        /// The metrics.
        metrics: Vec<Metric>,
        /// How many items have such a text.
        items: usize,
    },
    /// Some texts are written without spaces, and these metrics take each run for one word.
    Unsegmented {
        /// The metrics.
        metrics: Vec<Metric>,
        /// How many items have such a text.
        items: usize,
    },
    /// A table could not be had, so the metrics that use it ran without some stages.
    TableMissing {
        /// The metrics.
        metrics: Vec<Metric>,
        /// Which table, and why.
        reason: String,
    },
    /// VQAv2's accuracy cannot reach 1 with fewer than four references.
    FewReferences {
        /// How many items have fewer.
        items: usize,
    },
    /// The judge gave no readable rating.
    Unrated {
        /// How many items it left so.
        items: usize,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |metrics: &[Metric]| {
            metrics.iter().map(|metric| metric.name()).collect::<Vec<_>>().join(", ")
        };
        let count = |&items: &usize| format!("{items} item{}", if items == 1 { "" } else { "s" });
        match self {
            Self::TinyCorpus { items } => write!(
                formatter,
                "cider needs a corpus to weigh words by, and this one has only {}: a single item \
                 always scores 0, and small corpora do not compare",
                count(items)
            ),
            Self::ScriptIgnored { metrics, items } => write!(
                formatter,
                "{}: Chinese and other non-Latin text is ignored, in {}",
                list(metrics),
                count(items)
            ),
            Self::Unsegmented { metrics, items } => write!(
                formatter,
                "{}: a run of Chinese or Japanese counts as one word, in {}; put spaces between \
                 the words first",
                list(metrics),
                count(items)
            ),
            Self::TableMissing { metrics, reason } => write!(
                formatter,
                "{}: some stages did not run, so the score is not comparable with published \
                 ones: {reason}",
                list(metrics)
            ),
            Self::FewReferences { items } => write!(
                formatter,
                "vqa_accuracy is meant for ten references and cannot reach 1 with fewer than \
                 four, as in {}",
                count(items)
            ),
            Self::Unrated { items } => write!(
                formatter,
                "gpt_score: the judge gave no readable rating for {}, scored as 0",
                count(items)
            ),
        }
    }
}

/// What the items themselves give reason for.
pub(crate) fn about(items: &[Item], options: &ScoreOptions) -> Vec<Warning> {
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
