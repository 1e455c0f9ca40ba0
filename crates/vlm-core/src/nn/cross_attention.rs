use burn::tensor::Tensor;
use burn::tensor::activation::softmax;
use burn::tensor::backend::Backend;

/// Attention from one sequence to another, in heads of `width`. The scores are not scaled.
///
/// It is in plain burn, since the models that need it have few queries.
pub(crate) fn cross_attend<B: Backend>(
    queries: Tensor<B, 2>,
    keys: Tensor<B, 2>,
    values: Tensor<B, 2>,
    width: usize,
) -> Tensor<B, 2> {
    let by_head = |rows: Tensor<B, 2>| {
        let [tokens, columns] = rows.dims();
        rows.reshape([tokens, columns / width, width]).swap_dims(0, 1)
    };
    let weights = softmax(by_head(queries).matmul(by_head(keys).transpose()), 2);
    weights.matmul(by_head(values)).swap_dims(0, 1).flatten(1, 2)
}
