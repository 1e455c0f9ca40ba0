use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Error;

/// A way to score an answer. All but CIDEr and SemScore run from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Metric {
    /// `exact_match`: the PTB tokens equal some reference's.
    ExactMatch,
    /// `short_answer`: the first sentence states a reference of a few words, without denying or hedging it.
    ShortAnswer,
    /// `bleu_1`, as in pycocoevalcap.
    Bleu1,
    /// `bleu_2`.
    Bleu2,
    /// `bleu_3`.
    Bleu3,
    /// `bleu_4`.
    Bleu4,
    /// `rouge_l`, as in pycocoevalcap.
    RougeL,
    /// `meteor`: Meteor 1.5, as in pycocoevalcap.
    Meteor,
    /// `meteor_nltk`: nltk's METEOR, which runs far higher than Meteor 1.5.
    MeteorNltk,
    /// `cider`: CIDEr-D, from 0 to 10. It depends on the whole corpus.
    Cider,
    /// `rouge1_f`, as in rouge-score.
    Rouge1F,
    /// `rouge2_f`, as in rouge-score.
    Rouge2F,
    /// `rougeL_f`, as in rouge-score.
    RougeLF,
    /// `spice_approx`: F1 over scene tuples found by rules. Not comparable with published SPICE.
    SpiceApprox,
    /// `vqa_accuracy`: VQAv2's soft accuracy, meant for ten references.
    VqaAccuracy,
    /// `semscore`: the cosine of embeddings, for the closest reference. It needs an embedder.
    SemScore,
    /// `gpt_score`: a model's rating of the answer. It needs a judge.
    GptScore,
}

use Metric::*;

impl Metric {
    /// Every metric.
    pub const ALL: &[Self] = &[
        ExactMatch,
        ShortAnswer,
        Bleu1,
        Bleu2,
        Bleu3,
        Bleu4,
        RougeL,
        Meteor,
        MeteorNltk,
        Cider,
        Rouge1F,
        Rouge2F,
        RougeLF,
        SpiceApprox,
        VqaAccuracy,
        SemScore,
        GptScore,
    ];

    /// The metrics that have a reference tool and need no model, and the two that say right or wrong.
    pub const DEFAULT: &[Self] = &[
        ExactMatch,
        ShortAnswer,
        Bleu1,
        Bleu2,
        Bleu3,
        Bleu4,
        RougeL,
        Meteor,
        MeteorNltk,
        Cider,
        Rouge1F,
        Rouge2F,
        RougeLF,
    ];

    pub(crate) const BLEU: [Self; 4] = [Bleu1, Bleu2, Bleu3, Bleu4];
    pub(crate) const ROUGE_F: [Self; 3] = [Rouge1F, Rouge2F, RougeLF];

    /// The key in JSON and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            ExactMatch => "exact_match",
            ShortAnswer => "short_answer",
            Bleu1 => "bleu_1",
            Bleu2 => "bleu_2",
            Bleu3 => "bleu_3",
            Bleu4 => "bleu_4",
            RougeL => "rouge_l",
            Meteor => "meteor",
            MeteorNltk => "meteor_nltk",
            Cider => "cider",
            Rouge1F => "rouge1_f",
            Rouge2F => "rouge2_f",
            RougeLF => "rougeL_f",
            SpiceApprox => "spice_approx",
            VqaAccuracy => "vqa_accuracy",
            SemScore => "semscore",
            GptScore => "gpt_score",
        }
    }

    /// Reads names separated by commas. `bleu`, `rouge_f` and `default` each stand for several.
    pub fn parse_list(names: &str) -> Result<Vec<Self>, Error> {
        let mut metrics = Vec::new();
        for name in names.split(',').map(str::trim) {
            match name.to_ascii_lowercase().as_str() {
                "bleu" => metrics.extend(Self::BLEU),
                "rouge_f" => metrics.extend(Self::ROUGE_F),
                "default" => metrics.extend(Self::DEFAULT),
                _ => metrics.push(name.parse()?),
            }
        }
        metrics.sort();
        metrics.dedup();
        Ok(metrics)
    }
}

impl FromStr for Metric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let spelled = name.replace('-', "_");
        let found = Self::ALL.iter().find(|metric| metric.name().eq_ignore_ascii_case(&spelled));
        found.copied().ok_or_else(|| Error::UnknownMetric { name: name.to_owned() })
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl Serialize for Metric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Metric {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
