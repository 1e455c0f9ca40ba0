use serde::Deserialize;
use serde_json::json;
use vlm_api::Embedder;

use crate::server::read_json;
use crate::{Cause, Error, Server};

/// The default limit of Hugging Face's embedding server, and far below OpenAI's.
const TEXTS_PER_REQUEST: usize = 32;
/// A text this short fits any model, so a refusal of it has another cause.
const SHORTEST_CUT_BYTES: usize = 64;

/// An embedding model on a [`Server`].
///
/// Servers refuse a text that exceeds the model's window. Such a text is cut until it fits.
#[derive(Debug)]
pub struct RemoteEmbedder {
    server: Server,
    model: String,
}

#[derive(Deserialize)]
struct Embeddings {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    index: Option<usize>,
    embedding: Vec<f32>,
}

impl RemoteEmbedder {
    pub(crate) fn new(server: Server, model: String) -> Self {
        Self { server, model }
    }

    fn embed_cutting_long_texts(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let result = self.send(texts);
        if !matches!(&result, Err(Error::Request { cause, .. }) if cause.is_input_too_long()) {
            return result;
        }
        match texts {
            [text] if text.len() <= SHORTEST_CUT_BYTES => result,
            [text] => {
                let end = text.floor_char_boundary(text.len() * 3 / 4);
                self.embed_cutting_long_texts(&[&text[..end]])
            }
            _ => {
                let (first, second) = texts.split_at(texts.len() / 2);
                let mut vectors = self.embed_cutting_long_texts(first)?;
                vectors.extend(self.embed_cutting_long_texts(second)?);
                Ok(vectors)
            }
        }
    }

    fn send(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        // OpenAI refuses an empty string.
        let input: Vec<_> =
            texts.iter().map(|&text| if text.is_empty() { " " } else { text }).collect();
        let request = json!({"model": self.model, "input": input, "encoding_format": "float"});
        self.server.request("embeddings", Some(&request), |body| {
            Ok(unit_vectors(read_json(body)?, texts.len())?)
        })
    }
}

impl Embedder for RemoteEmbedder {
    fn name(&self) -> &str {
        &self.model
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, vlm_api::Error> {
        let mut vectors = Vec::with_capacity(texts.len());
        for batch in texts.chunks(TEXTS_PER_REQUEST) {
            vectors.extend(self.embed_cutting_long_texts(batch)?);
        }
        if vectors.iter().any(|vector| vector.len() != vectors[0].len()) {
            return Err(vlm_api::Error::other(Cause::malformed("its vectors differ in length")));
        }
        Ok(vectors)
    }
}

fn unit_vectors(Embeddings { mut data }: Embeddings, count: usize) -> Result<Vec<Vec<f32>>, Cause> {
    if data.len() != count {
        return Err(Cause::malformed(format!("it has {} vectors for {count} texts", data.len())));
    }
    data.sort_by_key(|item| item.index);
    let normalise = |Embedding { embedding, .. }| {
        let norm = embedding.iter().map(|value| value * value).sum::<f32>().sqrt();
        if !norm.is_normal() {
            return Err(Cause::malformed("it has a vector that is empty, zero or infinite"));
        }
        Ok(embedding.into_iter().map(|value| value / norm).collect())
    };
    data.into_iter().map(normalise).collect()
}
