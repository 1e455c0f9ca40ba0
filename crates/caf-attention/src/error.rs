use burn::tensor::DType;

use crate::Method;

/// Why tensors or settings were refused.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A tensor's shape does not fit the others.
    #[error("the {tensor} has shape {found:?}, but {axes} must be {expected:?}")]
    Shape {
        /// Which tensor.
        tensor: &'static str,
        /// The names of its axes.
        axes: &'static str,
        /// The shape that would fit.
        expected: Vec<usize>,
        /// The shape that it has.
        found: Vec<usize>,
    },
    /// A tensor has no elements.
    #[error("the {tensor} is empty: its shape is {shape:?}")]
    Empty {
        /// Which tensor.
        tensor: &'static str,
        /// Its shape.
        shape: Vec<usize>,
    },
    /// A tensor's element type is not one that the kernels take.
    #[error("the {tensor} holds {}: cast it to f32, bf16 or f16", found.name())]
    UnsupportedType {
        /// Which tensor.
        tensor: &'static str,
        /// Its element type.
        found: DType,
    },
    /// A tensor's element type differs from the others'.
    #[error("the {tensor} holds {}, but is used with {}", found.name(), expected.name())]
    MixedTypes {
        /// Which tensor.
        tensor: &'static str,
        /// The others' element type.
        expected: DType,
        /// Its element type.
        found: DType,
    },
    /// The heads cannot share the width equally.
    #[error("a width of {width} cannot be split into {heads} equal heads")]
    Heads {
        /// The width of a token.
        width: usize,
        /// The number of heads.
        heads: usize,
    },
    /// Linformer was asked to compress nothing, or to keep nothing.
    #[error("Linformer's max_tokens ({max_tokens}) and rank ({rank}) must be at least 1")]
    EmptyCompression {
        /// The most visual tokens that it would take.
        max_tokens: usize,
        /// The number that it would compress them to.
        rank: usize,
    },
    /// The image has more tokens than Linformer has weights for.
    #[error("the image has {tokens} tokens, but this Linformer layer was built for {max_tokens}")]
    TooManyTokens {
        /// The image's tokens.
        tokens: usize,
        /// The most that the layer takes.
        max_tokens: usize,
    },
    /// The image state comes from a layer with another method.
    #[error("the image state was not made by a {method:?} layer")]
    ForeignState {
        /// The method of the layer that was given the state.
        method: Method,
    },
    /// The method gives the question no weights over the visual tokens.
    #[error("{method:?} has no anchor map: only CogniAnchor and Softmax weigh the visual tokens")]
    NoAnchors {
        /// The layer's method.
        method: Method,
    },
}

/// Checks that the `tensor` of that name has the `expected` shape, and some elements.
pub(crate) fn check_shape<const D: usize>(
    tensor: &'static str,
    axes: &'static str,
    found: [usize; D],
    expected: [usize; D],
) -> Result<(), Error> {
    if found.contains(&0) {
        return Err(Error::Empty { tensor, shape: found.into() });
    }
    if found != expected {
        return Err(Error::Shape { tensor, axes, expected: expected.into(), found: found.into() });
    }
    Ok(())
}

/// Checks that the `tensor` of that name has the `expected` element type, and that the kernels take it.
pub(crate) fn check_type(tensor: &'static str, found: DType, expected: DType) -> Result<(), Error> {
    if !matches!(found, DType::F32 | DType::BF16 | DType::F16) {
        return Err(Error::UnsupportedType { tensor, found });
    }
    if found != expected {
        return Err(Error::MixedTypes { tensor, expected, found });
    }
    Ok(())
}
