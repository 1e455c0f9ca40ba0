use std::collections::BTreeSet;
use std::sync::OnceLock;

use vlm_api::{Embedder, Error};

use crate::Tokens;

const RIDGE: f64 = 0.3;

/// Tells which of some classes a question belongs to, by kernel ridge regression on examples of each.
///
/// An embedding mostly says what a question names, and its small words say what it wants: "is there",
/// "may I", "here". So two questions are compared by both.
#[derive(Debug)]
pub struct Classifier<T> {
    classes: Vec<(T, Vec<String>)>,
    /// Made for the first question.
    fitted: OnceLock<Fitted>,
}

#[derive(Debug)]
struct Fitted {
    examples: Vec<Features>,
    /// What each example's likeness to a question adds to each class's score.
    coefficients: Vec<Vec<f64>>,
}

#[derive(Debug)]
struct Features {
    vector: Vec<f32>,
    /// Words and pairs of words.
    grams: BTreeSet<String>,
}

impl<T: Copy> Classifier<T> {
    /// More would take long to fit: the time grows with the cube of their number.
    pub const MAX_EXAMPLES: usize = 2000;

    /// Each class comes with its examples.
    pub fn new(classes: impl IntoIterator<Item = (T, Vec<String>)>) -> Self {
        Self { classes: classes.into_iter().collect(), fitted: OnceLock::new() }
    }

    /// The likeliest class, and of equals the last. Every call must give the same embedder.
    pub fn classify(&self, question: &str, embedder: &dyn Embedder) -> Result<Option<T>, Error> {
        // Fitting outside the cell's lock lets a thread of rayon's pool ask meanwhile, at the cost of fitting twice.
        let fitted = match self.fitted.get() {
            Some(fitted) => fitted,
            None => {
                let fitted = self.fit(embedder)?;
                self.fitted.get_or_init(|| fitted)
            }
        };
        let mut scores = vec![0.0; self.classes.len()];
        for question in Features::of_each(&[question], embedder.embed(&[question])?) {
            for (example, coefficients) in fitted.examples.iter().zip(&fitted.coefficients) {
                add_scaled(&mut scores, coefficients, question.likeness(example));
            }
        }
        let best = self.classes.iter().zip(scores).max_by(|a, b| a.1.total_cmp(&b.1));
        Ok(best.map(|(&(class, _), _)| class))
    }

    fn fit(&self, embedder: &dyn Embedder) -> Result<Fitted, Error> {
        let (mut texts, mut targets) = (Vec::new(), Vec::new());
        for (class, (_, examples)) in self.classes.iter().enumerate() {
            texts.extend(examples.iter().map(String::as_str));
            targets.resize(
                texts.len(),
                (0..self.classes.len()).map(|other| f64::from(other == class)).collect(),
            );
        }
        let examples = Features::of_each(&texts, embedder.embed_examples(&texts)?);
        let row = |(index, example): (usize, &Features)| {
            let mut row: Vec<f64> =
                examples[..=index].iter().map(|other| example.likeness(other)).collect();
            row[index] += RIDGE;
            row
        };
        let coefficients = solve(examples.iter().enumerate().map(row).collect(), targets);
        Ok(Fitted { examples, coefficients })
    }
}

impl Features {
    fn of_each(texts: &[&str], vectors: Vec<Vec<f32>>) -> Vec<Self> {
        let features = |(text, vector): (&&str, Vec<f32>)| {
            let Tokens(words) = Tokens::new(text);
            let before = [""].into_iter().chain(words.iter().map(String::as_str));
            let pairs = before.zip(&words).map(|(before, word)| format!("{before} {word}"));
            Self { vector, grams: pairs.chain(words.iter().cloned()).collect() }
        };
        texts.iter().zip(vectors).map(features).collect()
    }

    /// The sum of two cosines.
    fn likeness(&self, other: &Self) -> f64 {
        let shared = self.grams.intersection(&other.grams).count() as f64;
        let sizes = (self.grams.len() * other.grams.len()).max(1) as f64;
        f64::from(cosine(&self.vector, &other.vector)) + shared / sizes.sqrt()
    }
}

/// Of two vectors of length 1.
pub fn cosine(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Solves `A x = b` by Cholesky's method, given the lower triangle of a positive definite `A`.
fn solve(mut lower: Vec<Vec<f64>>, mut x: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    for i in 0..lower.len() {
        for j in 0..=i {
            let known: f64 = lower[i][..j].iter().zip(&lower[j]).map(|(a, b)| a * b).sum();
            let rest = lower[i][j] - known;
            lower[i][j] = if i == j { rest.sqrt() } else { rest / lower[j][j] };
        }
    }
    for (i, row) in lower.iter().enumerate() {
        let (solved, rest) = x.split_at_mut(i);
        solved
            .iter()
            .zip(row)
            .for_each(|(solved, factor)| add_scaled(&mut rest[0], solved, -factor));
        rest[0].iter_mut().for_each(|value| *value /= row[i]);
    }
    for (i, row) in lower.iter().enumerate().rev() {
        let (rest, solved) = x.split_at_mut(i);
        solved[0].iter_mut().for_each(|value| *value /= row[i]);
        rest.iter_mut().zip(row).for_each(|(rest, factor)| add_scaled(rest, &solved[0], -factor));
    }
    x
}

fn add_scaled(sums: &mut [f64], values: &[f64], factor: f64) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_solution_satisfies_the_equations() {
        // [[4, 2], [2, 3]] times [[1, 0, 2], [1, 1, -1]].
        let x =
            solve(vec![vec![4.0], vec![2.0, 3.0]], vec![vec![6.0, 2.0, 6.0], vec![5.0, 3.0, 1.0]]);
        let errors = x.concat().into_iter().zip([1.0, 0.0, 2.0, 1.0, 1.0, -1.0]);
        assert!(errors.map(|(a, b)| (a - b).abs()).all(|error| error < 1e-12), "{x:?}");
    }
}
