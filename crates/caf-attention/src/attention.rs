//! CAF as functions of tensors.

use burn::tensor::backend::Backend;
use burn::tensor::ops::FloatTensor;
use burn::tensor::{Bool, DType, FloatDType, Tensor};
use tensor_backend::{from_primitive, into_primitive};

use crate::backend::Keys;
use crate::error::{check_shape, check_type};
use crate::{CafBackend, CafOptions, Error, Kernel, reference};

/// Attends from each query to the keys, by the formula at the [top of the crate](crate).
///
/// - `query`: `[batch, heads, queries, width]`
/// - `key`: `[batch, heads, keys, width]`
/// - `value`: `[batch, heads, keys, value_width]`
/// - `padding`: `[batch, keys]`, true for a key to leave out. With no key left, the result is zero.
/// - result: `[batch, heads, queries, value_width]`
///
/// The shapes decide the order of the products: through a [`CafState`], or, for few queries and wide heads, through
/// the weights. Either way the time is linear in the number of keys.
pub fn caf<B: CafBackend>(
    query: Tensor<B, 4>,
    key: Tensor<B, 4>,
    value: Tensor<B, 4>,
    padding: Option<Tensor<B, 2, Bool>>,
    options: CafOptions,
) -> Result<Tensor<B, 4>, Error> {
    let (query, keys, order) = check_inputs(query, key, value, padding, options)?;
    Ok(from_primitive(match order {
        Order::Direct => B::caf_direct(query, keys),
        Order::ThroughState => B::caf_query(query, B::caf_summarise(keys), options.kernel),
    }))
}

/// The weight of each key for each query: `[batch, heads, queries, keys]`, in f32. The arguments are those of [`caf`].
///
/// A query's weights sum to 1 and may be negative. Padding has weight 0.
pub fn caf_weights<B: Backend>(
    query: Tensor<B, 4>,
    key: Tensor<B, 4>,
    padding: Option<Tensor<B, 2, Bool>>,
    options: CafOptions,
) -> Result<Tensor<B, 4>, Error> {
    let (query, keys, _) = check_inputs(query, key.clone(), key, padding, options)?;
    Ok(reference::weights(query, keys))
}

/// An image's keys and values, summed up for any number of questions.
///
/// Its size and the cost of a question do not depend on the number of keys. Gradients flow through it.
#[derive(Debug, Clone)]
pub struct CafState<B: Backend> {
    state: Tensor<B, 4>,
    kernel: Kernel,
    dtype: DType,
}

impl<B: CafBackend> CafState<B> {
    /// Sums up an image. The arguments are those of [`caf`].
    pub fn new(
        key: Tensor<B, 4>,
        value: Tensor<B, 4>,
        padding: Option<Tensor<B, 2, Bool>>,
        options: CafOptions,
    ) -> Result<Self, Error> {
        let dtype = key.dtype();
        let state = B::caf_summarise(check_keys(key, value, padding, options)?);
        Ok(Self { state: from_primitive(state), kernel: options.kernel, dtype })
    }

    /// What [`caf`] gives for `query` on this image.
    pub fn attend(&self, query: Tensor<B, 4>) -> Result<Tensor<B, 4>, Error> {
        let [batch, heads, rows, _] = self.state.dims();
        check_query(&query, [batch, heads, rows - 1], self.dtype)?;
        let state = into_primitive(self.state.clone());
        Ok(from_primitive(B::caf_query(into_primitive(query), state, self.kernel)))
    }
}

/// Which two of query, key and value are multiplied first.
#[derive(Debug, PartialEq)]
pub(crate) enum Order {
    /// The query and the key.
    Direct,
    /// The key and the value.
    ThroughState,
}

impl Order {
    fn cheapest(queries: usize, keys: usize, width: usize, value_width: usize) -> Self {
        let direct = queries * keys * (width + value_width);
        let through_state = (queries + keys) * width * value_width;
        if direct < through_state { Self::Direct } else { Self::ThroughState }
    }
}

type CheckedInputs<T> = (T, Keys<T>, Order);

pub(crate) fn check_inputs<B: Backend>(
    query: Tensor<B, 4>,
    key: Tensor<B, 4>,
    value: Tensor<B, 4>,
    padding: Option<Tensor<B, 2, Bool>>,
    options: CafOptions,
) -> Result<CheckedInputs<FloatTensor<B>>, Error> {
    let [batch, heads, key_count, width] = key.dims();
    let (dtype, value_width) = (key.dtype(), value.dims()[3]);
    let keys = check_keys(key, value, padding, options)?;
    check_query(&query, [batch, heads, width], dtype)?;
    let order = Order::cheapest(query.dims()[2], key_count, width, value_width);
    Ok((into_primitive(query), keys, order))
}

fn check_query<B: Backend>(
    query: &Tensor<B, 4>,
    [batch, heads, width]: [usize; 3],
    dtype: DType,
) -> Result<(), Error> {
    let expected = [batch, heads, query.dims()[2], width];
    check_shape("query", "[batch, heads, queries, width]", query.dims(), expected)?;
    check_type("query", query.dtype(), dtype)
}

fn check_keys<B: Backend>(
    key: Tensor<B, 4>,
    value: Tensor<B, 4>,
    padding: Option<Tensor<B, 2, Bool>>,
    options: CafOptions,
) -> Result<Keys<FloatTensor<B>>, Error> {
    let [batch, heads, keys, _] = key.dims();
    check_shape("key", "[batch, heads, keys, width]", key.dims(), key.dims())?;
    check_type("key", key.dtype(), key.dtype())?;
    let expected = [batch, heads, keys, value.dims()[3]];
    check_shape("value", "[batch, heads, keys, value_width]", value.dims(), expected)?;
    check_type("value", value.dtype(), key.dtype())?;

    let valid = match padding {
        Some(padding) => {
            check_shape("padding mask", "[batch, keys]", padding.dims(), [batch, keys])?;
            padding.bool_not().cast(FloatDType::F32)
        }
        None => Tensor::ones([batch, keys], (&key.device(), DType::F32)),
    };
    Ok(Keys {
        key: into_primitive(key),
        value: into_primitive(value),
        valid: into_primitive(valid),
        options,
    })
}

#[cfg(test)]
mod tests {
    use super::Order;

    #[test]
    fn the_state_is_skipped_only_for_few_queries() {
        assert_eq!(Order::cheapest(64, 3328, 448, 448), Order::Direct);
        assert_eq!(Order::cheapest(512, 3328, 448, 448), Order::ThroughState);
        assert_eq!(Order::cheapest(64, 3328, 72, 72), Order::ThroughState);
    }
}
