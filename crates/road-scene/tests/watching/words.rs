//! An embedder that needs no weights.

use std::hash::{DefaultHasher, Hash, Hasher};

use vlm_api::{Embedder, Error};

/// Gives every text the same direction but for its words.
pub(crate) struct Words;

impl Embedder for Words {
    fn name(&self) -> &str {
        "words"
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let embed = |text: &&str| {
            let mut vector = vec![1e-3; 256];
            for word in text.to_lowercase().split(|c: char| !c.is_alphanumeric()) {
                let mut hasher = DefaultHasher::new();
                word.hash(&mut hasher);
                vector[hasher.finish() as usize % 256] += 1.0;
            }
            let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt();
            vector.iter().map(|value| value / length).collect()
        };
        Ok(texts.iter().map(embed).collect())
    }
}
