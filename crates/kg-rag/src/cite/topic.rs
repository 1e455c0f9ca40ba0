//! Tells what a question is about, by kernel ridge regression on the configuration's examples.
//!
//! An embedding mostly says what a question names, and its small words say what it wants: "is there",
//! "may I", "here". So two questions are compared by both.

use std::collections::BTreeSet;

use vlm_api::{Embedder, Error};

use crate::config::{Tokens, Topics};

const RIDGE: f64 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Topic {
    Picture,
    Rules,
    Both,
}

#[derive(Debug)]
pub(super) struct Classifier {
    examples: Vec<Features>,
    /// What each example's likeness to a question adds to each topic's score.
    coefficients: Vec<[f64; 3]>,
}

#[derive(Debug)]
struct Features {
    vector: Vec<f32>,
    /// Words and pairs of words.
    grams: BTreeSet<String>,
}

impl Topic {
    const ALL: [Self; 3] = [Self::Picture, Self::Rules, Self::Both];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Picture => "the picture",
            Self::Rules => "the rules",
            Self::Both => "the picture and the rules",
        }
    }
}

impl Classifier {
    pub(super) fn fit(topics: &Topics, embedder: &dyn Embedder) -> Result<Self, Error> {
        let (mut texts, mut targets) = (Vec::new(), Vec::new());
        for (topic, examples) in
            Topic::ALL.iter().zip([&topics.picture, &topics.rules, &topics.both])
        {
            texts.extend(examples.iter().map(String::as_str));
            targets.resize(texts.len(), Topic::ALL.map(|other| f64::from(other == *topic)));
        }
        let examples = Features::of_each(&texts, embedder)?;
        let row = |(index, example): (usize, &Features)| {
            let mut row: Vec<f64> =
                examples[..=index].iter().map(|other| example.likeness(other)).collect();
            row[index] += RIDGE;
            row
        };
        let coefficients = solve(examples.iter().enumerate().map(row).collect(), targets);
        Ok(Self { examples, coefficients })
    }

    pub(super) fn classify(&self, question: &str, embedder: &dyn Embedder) -> Result<Topic, Error> {
        let mut scores = [0.0; 3];
        for question in Features::of_each(&[question], embedder)? {
            for (example, coefficients) in self.examples.iter().zip(&self.coefficients) {
                add_scaled(&mut scores, coefficients, question.likeness(example));
            }
        }
        // Of equals the last wins, so that with no examples nothing is left out.
        let best = Topic::ALL.into_iter().zip(scores).max_by(|a, b| a.1.total_cmp(&b.1));
        Ok(best.map_or(Topic::Both, |(topic, _)| topic))
    }
}

impl Features {
    fn of_each(texts: &[&str], embedder: &dyn Embedder) -> Result<Vec<Self>, Error> {
        let features = |(text, vector): (&&str, Vec<f32>)| {
            let Tokens(words) = Tokens::new(text);
            let before = [""].into_iter().chain(words.iter().map(String::as_str));
            let pairs = before.zip(&words).map(|(before, word)| format!("{before} {word}"));
            Self { vector, grams: pairs.chain(words.iter().cloned()).collect() }
        };
        Ok(texts.iter().zip(embedder.embed(texts)?).map(features).collect())
    }

    /// The sum of two cosines.
    fn likeness(&self, other: &Self) -> f64 {
        let shared = self.grams.intersection(&other.grams).count() as f64;
        let sizes = (self.grams.len() * other.grams.len()).max(1) as f64;
        f64::from(super::cosine(&self.vector, &other.vector)) + shared / sizes.sqrt()
    }
}

/// Solves `A x = b` by Cholesky's method, given the lower triangle of a positive definite `A`.
fn solve(mut lower: Vec<Vec<f64>>, mut x: Vec<[f64; 3]>) -> Vec<[f64; 3]> {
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
        x[i] = x[i].map(|value| value / row[i]);
    }
    for (i, row) in lower.iter().enumerate().rev() {
        let solved = x[i].map(|value| value / row[i]);
        x[i] = solved;
        x[..i].iter_mut().zip(row).for_each(|(rest, factor)| add_scaled(rest, &solved, -factor));
    }
    x
}

fn add_scaled(sums: &mut [f64; 3], values: &[f64; 3], factor: f64) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_solution_satisfies_the_equations() {
        // [[4, 2], [2, 3]] times [[1, 0, 2], [1, 1, -1]].
        let x = solve(vec![vec![4.0], vec![2.0, 3.0]], vec![[6.0, 2.0, 6.0], [5.0, 3.0, 1.0]]);
        let errors = x.concat().into_iter().zip([1.0, 0.0, 2.0, 1.0, 1.0, -1.0]);
        assert!(errors.map(|(a, b)| (a - b).abs()).all(|error| error < 1e-12), "{x:?}");
    }
}
