//! The numbers that a rule or an option is judged by. The same types hold their weights.

use serde::{Deserialize, Serialize};

macro_rules! features {
    ($name:ident { $($(#[$doc:meta])* $field:ident,)* }) => {
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct $name {
            $($(#[$doc])* pub $field: f32,)*
        }

        impl $name {
            pub(super) fn weighed_by(&self, weights: &Self) -> f32 {
                0.0 $(+ self.$field * weights.$field)*
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let all = [$((stringify!($field), self.$field)),*].into_iter();
                let listed = all.filter(|&(_, value)| value != 0.0);
                let listed: Vec<_> = listed.map(|(name, value)| format!("{name}={value:.3}")).collect();
                formatter.write_str(&listed.join(" "))
            }
        }
    };
}

features!(RuleFeatures {
    /// Always 1.
    bias,
    /// The logarithm of the rule's share of the best search score.
    rank,
    /// The reranker's logit.
    relevance,
    /// The cosine of the rule and the question.
    similarity,
    /// The share of the question's words that the rule has.
    words,
    /// How unlike the rule is to the question's main clause. Such a rule matches only the circumstances.
    off_subject,
    /// The reader's log-odds that the rule answers the question.
    reader,
    /// The logarithm of the question's length in words. A reranker scores a long question lower.
    question_length,
    /// 1 if the question has a name, such as a country's, that the rule lacks.
    missing_name,
    /// 1 if no document has that name either.
    unknown_name,
    /// 1 if the question asks for a number.
    asks_number,
    /// 1 if it does and the rule has none.
    lacks_number,
    /// 1 if the rule is addressed to someone whom the question is not about.
    other_party,
    /// 1 if another rule found refers to this one, and -1 if it is the other way round.
    reference,
});

features!(OptionFeatures {
    /// The model's log-probability for the option.
    model,
    /// How fully a highly ranked sentence spells it out.
    words,
    /// The reranker's logit for the rule that best fits the question with this answer.
    relevance,
    /// The reader's log-probability for it, given many rules.
    reader_many,
    /// The same given only the best.
    reader_few,
    /// The same given none.
    reader_alone,
    /// How much more it resembles the examples of careful conduct than those of careless.
    care,
});
