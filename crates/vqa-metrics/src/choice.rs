//! Choice questions: reading replies, accuracy, and the SafeDrive Score.

use crate::{Metric, Scores, Series};

/// How a system did on choice questions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChoiceAccuracy {
    /// 1 or 0 for each question. The [total](Series::total) is the accuracy.
    pub correct: Series,
    /// How many replies named no option. They count as wrong.
    pub unreadable: usize,
}

/// Scores pairs of chosen and right letters, for single and multiple choice alike.
///
/// The two sets must be equal: a missing or an extra letter makes the answer wrong.
///
/// ```
/// let accuracy = vqa_metrics::choice_accuracy([
///     (vec!['B'], vec!['B']),
///     (vec!['C', 'A'], vec!['A', 'C']),
///     (vec!['A', 'B'], vec!['A']),
///     (vec![], vec!['D']),
/// ]);
/// assert_eq!((accuracy.correct.total(), accuracy.unreadable), (0.5, 1));
/// ```
pub fn choice_accuracy(
    answers: impl IntoIterator<Item = (impl AsRef<[char]>, impl AsRef<[char]>)>,
) -> ChoiceAccuracy {
    let within = |some: &[char], all: &[char]| {
        some.iter().all(|letter| all.iter().any(|other| other.eq_ignore_ascii_case(letter)))
    };
    let mut unreadable = 0;
    let correct = answers.into_iter().map(|(chosen, right)| {
        let (chosen, right) = (chosen.as_ref(), right.as_ref());
        unreadable += usize::from(chosen.is_empty());
        f64::from(!chosen.is_empty() && within(chosen, right) && within(right, chosen))
    });
    ChoiceAccuracy { correct: correct.collect(), unreadable }
}

/// SafeDriveRAG's overall score: the choice questions, followed by the open ones.
///
/// A choice question is worth its 1 or 0, and an open one the mean of `rouge1_f`, `rougeL_f` and
/// `semscore`, so the total weighs the two parts by their sizes. Pass `None` for `open` if there
/// are no open questions. The result is `None` if `open` lacks one of the three metrics.
pub fn safedrive_score(correct: &Series, open: Option<&Scores>) -> Option<Series> {
    let mut values = correct.values().to_vec();
    if let Some(open) = open {
        let [rouge_1, rouge_l, semscore] =
            [Metric::Rouge1F, Metric::RougeLF, Metric::SemScore].map(|metric| open.series(metric));
        let parts = rouge_1?.values().iter().zip(rouge_l?.values()).zip(semscore?.values());
        values.extend(
            parts.map(|((rouge_1, rouge_l), semscore)| (rouge_1 + rouge_l + semscore) / 3.0),
        );
    }
    Some(values.into_iter().collect())
}
