//! What a question that comes with a picture is about.

use phrasebook::Classifier;

use crate::config::Topics;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Topic {
    Picture,
    Rules,
    Both,
}

impl Topic {
    /// Of equals the last wins, so that with no examples nothing is left out.
    pub(super) fn classifier(topics: &Topics) -> Classifier<Self> {
        let Topics { picture, rules, both } = topics.clone();
        Classifier::new([(Self::Picture, picture), (Self::Rules, rules), (Self::Both, both)])
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Picture => "the picture",
            Self::Rules => "the rules",
            Self::Both => "the picture and the rules",
        }
    }
}
