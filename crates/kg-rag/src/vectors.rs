//! Embeddings at a byte a component, which is a quarter of the memory and ranks the same.

use inner_loops::vectors::{dot_product, dot_products};
use rayon::prelude::*;
use vlm_api::{Embedder, Error};

const SCALE_BYTES: usize = 4;
/// So many stay in a core's cache while each query passes over them.
const VECTORS_PER_TASK: usize = 1024;
/// Fewer are compared in less time than it takes to hand the work to other threads.
pub(crate) const LEAST_SHARED: usize = 16 * VECTORS_PER_TASK;

/// A little-endian `f32` scale, then an `i8` for each component.
#[derive(Clone)]
pub(crate) struct Vector(pub Vec<u8>);

impl Vector {
    fn quantise(values: &[f32]) -> Self {
        let scale =
            values.iter().fold(f32::MIN_POSITIVE, |max, value| value.abs().max(max)) / 127.0;
        let components = values.iter().map(|value| (value / scale).round() as i8 as u8);
        Self(scale.to_le_bytes().into_iter().chain(components).collect())
    }

    pub(crate) fn dimensions(&self) -> usize {
        self.0.len().saturating_sub(SCALE_BYTES)
    }
}

/// Which side of a search some texts are on.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Query,
    Document,
}

/// A vector for each text, all of one size.
pub(crate) fn embed(
    embedder: &dyn Embedder,
    role: Role,
    texts: &[String],
) -> Result<Vec<Vector>, Error> {
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    let vectors = match role {
        Role::Query => embedder.embed_queries(&texts)?,
        Role::Document => embedder.embed_documents(&texts)?,
    };
    let is_sound = |vector: &Vec<f32>| {
        !vector.is_empty()
            && vector.len() == vectors[0].len()
            && vector.iter().all(|x| x.is_finite())
    };
    if vectors.len() != texts.len() || !vectors.iter().all(is_sound) {
        let name = embedder.name();
        return Err(Error::other(format!(
            "the embedder {name} did not give each text a finite vector of one size"
        )));
    }
    Ok(vectors.iter().map(|vector| Vector::quantise(vector)).collect())
}

/// Vectors of one size, side by side.
pub(crate) struct Vectors {
    stride: usize,
    bytes: Vec<u8>,
}

impl Vectors {
    pub(crate) fn new(dimensions: usize) -> Self {
        Self { stride: SCALE_BYTES + dimensions, bytes: Vec::new() }
    }

    /// Appends a stored [`Vector`], unless it has another size.
    pub(crate) fn push(&mut self, stored: &[u8]) -> Option<()> {
        (stored.len() == self.stride).then(|| self.bytes.extend_from_slice(stored))
    }

    pub(crate) fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index * self.stride..][..self.stride]
    }

    /// The cosine of `query` with one vector.
    pub(crate) fn similarity(&self, query: &Vector, index: usize) -> f32 {
        dot_product(&query.0, self.get(index))
    }

    /// The cosine of `query` with every vector.
    pub(crate) fn similarities(&self, query: &Vector) -> Vec<f32> {
        self.similarities_of_each(&[query]).remove(0)
    }

    /// The same for several queries, in one pass over the memory.
    pub(crate) fn similarities_of_each(&self, queries: &[&Vector]) -> Vec<Vec<f32>> {
        let compare = |block: &[u8]| {
            let with = |query: &&Vector| dot_products(&query.0, block);
            queries.iter().map(with).collect()
        };
        let tasks = self.bytes.par_chunks(VECTORS_PER_TASK * self.stride);
        let least = if self.bytes.len() < LEAST_SHARED * self.stride { usize::MAX } else { 1 };
        let blocks: Vec<Vec<Vec<f32>>> = tasks.with_min_len(least).map(compare).collect();
        let joined = |query: usize| {
            blocks.iter().map(|block| &block[query][..]).collect::<Vec<_>>().concat()
        };
        (0..queries.len()).map(joined).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn unit_vector() -> impl Strategy<Value = Vec<f32>> {
        prop::collection::vec(-1.0f32..1.0, 385).prop_map(|values| {
            let length = values.iter().map(|x| x * x).sum::<f32>().sqrt();
            values.iter().map(|x| x / length).collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn bytes_keep_the_cosine(a in unit_vector(), b in unit_vector()) {
            let exact: f32 = a.iter().zip(&b).map(|(a, b)| a * b).sum();
            prop_assert!((dot_product(&Vector::quantise(&a).0, &Vector::quantise(&b).0) - exact).abs() < 2e-3);
        }
    }
}
