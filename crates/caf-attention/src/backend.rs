//! What a backend implements. Shapes and types have been checked before these methods are called.

use burn::tensor::backend::Backend;
use burn::tensor::ops::FloatTensor;

use crate::{CafOptions, Kernel, reference};

/// The image's side of the attention, in a backend's primitive tensors.
#[derive(Debug, Clone)]
pub struct Keys<T> {
    /// `[batch, heads, keys, width]`
    pub(crate) key: T,
    /// `[batch, heads, keys, value_width]`
    pub(crate) value: T,
    /// `[batch, keys]` in f32: 1 for a key and 0 for padding.
    pub(crate) valid: T,
    pub(crate) options: CafOptions,
}

impl<T> Keys<T> {
    pub(crate) fn map<U>(self, convert: impl Fn(T) -> U) -> Keys<U> {
        let Self { key, value, valid, options } = self;
        Keys { key: convert(key), value: convert(value), valid: convert(valid), options }
    }
}

/// From the output's gradient to those of the query, the key and the value.
pub(crate) type Backward<T> = Box<dyn FnOnce(T) -> [T; 3] + Send>;

/// A backend that CAF runs on. Use it as a bound in code that is generic over the backend.
///
/// A new backend starts with an empty `impl`, which computes in plain burn operations.
pub trait CafBackend: Backend {
    /// Sums the keys up as a state `[batch, heads, width + 1, value_width]` in f32: the scaled sum of the centred
    /// outer products, and below it the mean value.
    #[doc(hidden)]
    fn caf_summarise(keys: Keys<FloatTensor<Self>>) -> FloatTensor<Self> {
        reference::summarise::<Self>(keys)
    }

    /// Attends through a state.
    #[doc(hidden)]
    fn caf_query(
        query: FloatTensor<Self>,
        state: FloatTensor<Self>,
        kernel: Kernel,
    ) -> FloatTensor<Self> {
        reference::query::<Self>(query, state, kernel)
    }

    /// Attends through the weights of each query on each key, with no state.
    #[doc(hidden)]
    fn caf_direct(query: FloatTensor<Self>, keys: Keys<FloatTensor<Self>>) -> FloatTensor<Self> {
        reference::direct::<Self>(query, keys)
    }
}

/// The backward pass of each method of [`CafBackend`]. `gradient` is that of the method's result.
pub trait CafGradients: CafBackend {
    /// Returns the gradients of the key and the value.
    fn caf_summarise_backward(
        keys: Keys<FloatTensor<Self>>,
        gradient: FloatTensor<Self>,
    ) -> [FloatTensor<Self>; 2];

    /// Returns the gradients of the query and the state.
    fn caf_query_backward(
        query: FloatTensor<Self>,
        state: FloatTensor<Self>,
        kernel: Kernel,
        gradient: FloatTensor<Self>,
    ) -> [FloatTensor<Self>; 2];

    /// Returns the gradients of the query, the key and the value.
    fn caf_direct_backward(
        query: FloatTensor<Self>,
        keys: Keys<FloatTensor<Self>>,
        gradient: FloatTensor<Self>,
    ) -> [FloatTensor<Self>; 3];

    /// The output of `caf_direct`, and its backward pass, which may keep more than the inputs.
    #[doc(hidden)]
    fn caf_direct_with_backward(
        query: FloatTensor<Self>,
        keys: Keys<FloatTensor<Self>>,
    ) -> (FloatTensor<Self>, Backward<FloatTensor<Self>>) {
        let output = Self::caf_direct(query.clone(), keys.clone());
        (output, Box::new(move |gradient| Self::caf_direct_backward(query, keys, gradient)))
    }
}
