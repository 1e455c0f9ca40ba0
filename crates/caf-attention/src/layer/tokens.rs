use burn::tensor::backend::Backend;
use burn::tensor::{Bool, Tensor};

use crate::Error;
use crate::error::check_shape;

/// A batch of embedded sequences.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tokens<B: Backend> {
    /// `[batch, tokens, width]`
    pub embeddings: Tensor<B, 3>,
    /// `[batch, tokens]`, true for padding.
    pub padding: Option<Tensor<B, 2, Bool>>,
}

impl<B: Backend> Tokens<B> {
    /// Sequences with no padding.
    pub fn new(embeddings: Tensor<B, 3>) -> Self {
        Self { embeddings, padding: None }
    }

    /// Marks the tokens for which `padding` is true as padding.
    #[must_use]
    pub fn with_padding(self, padding: Tensor<B, 2, Bool>) -> Self {
        Self { padding: Some(padding), ..self }
    }

    pub(super) fn batch(&self) -> usize {
        self.embeddings.dims()[0]
    }

    /// `[batch, tokens]`, true for padding.
    pub(super) fn padding_mask(&self) -> Tensor<B, 2, Bool> {
        let [batch, tokens, _] = self.embeddings.dims();
        let none = || Tensor::full([batch, tokens], false, &self.embeddings.device());
        self.padding.clone().unwrap_or_else(none)
    }

    pub(super) fn check(
        &self,
        name: &'static str,
        batch: usize,
        width: usize,
    ) -> Result<(), Error> {
        let shape @ [_, tokens, _] = self.embeddings.dims();
        check_shape(name, "[batch, tokens, width]", shape, [batch, tokens, width])?;
        match &self.padding {
            Some(mask) => {
                check_shape("padding mask", "[batch, tokens]", mask.dims(), [batch, tokens])
            }
            None => Ok(()),
        }
    }
}

/// What a [`FusionLayer`](crate::FusionLayer) hands to the language model, which concatenates the two.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Fused<B: Backend> {
    /// The tokens that stand for the picture.
    pub image: Tokens<B>,
    /// The tokens that stand for the question.
    pub text: Tokens<B>,
}
