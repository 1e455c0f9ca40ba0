use std::ops::Range;

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;

use crate::model::concat_rows;

/// What a decoder reads of some tokens.
#[derive(Clone, Debug)]
pub struct Embeddings<B: Backend> {
    /// `[tokens, width]`.
    pub rows: Tensor<B, 2>,
    /// `[tokens, layers × width]`: what Qwen3-VL adds after each of the first layers. It is zero for text.
    pub deepstack: Option<Tensor<B, 2>>,
}

impl<B: Backend> From<Tensor<B, 2>> for Embeddings<B> {
    fn from(rows: Tensor<B, 2>) -> Self {
        Self { rows, deepstack: None }
    }
}

impl<B: Backend> Embeddings<B> {
    /// The number of tokens.
    pub fn length(&self) -> usize {
        self.rows.dims()[0]
    }

    /// Those of some of the tokens.
    #[must_use]
    pub fn slice(&self, tokens: Range<usize>) -> Self {
        let slice = |rows: &Tensor<B, 2>| rows.clone().slice(tokens.clone());
        Self { rows: slice(&self.rows), deepstack: self.deepstack.as_ref().map(slice) }
    }

    /// Several sequences' rows, one after another.
    pub fn concat(parts: Vec<Self>) -> Self {
        let width = parts.iter().find_map(|part| Some(part.deepstack.as_ref()?.dims()[1]));
        let deepstack = width.map(|width| {
            let blank = |part: &Self| Tensor::zeros([part.length(), width], &part.rows.device());
            concat_rows(
                parts
                    .iter()
                    .map(|part| part.deepstack.clone().unwrap_or_else(|| blank(part)))
                    .collect(),
            )
        });
        Self { rows: concat_rows(parts.into_iter().map(|part| part.rows).collect()), deepstack }
    }

    /// The output of the layer with this index, with any DeepStack features added.
    pub fn after_layer(&self, index: usize, hidden: Tensor<B, 2>) -> Tensor<B, 2> {
        let width = hidden.dims()[1];
        match self.deepstack.as_ref().filter(|all| index * width < all.dims()[1]) {
            Some(all) => hidden + all.clone().narrow(1, index * width, width),
            None => hidden,
        }
    }
}
