use burn::backend::Autodiff;
use burn::tensor::{DType, Tensor};
use caf_attention::{CafBackend, CafOptions, caf, reference};

use crate::{CafCase, Implementation, random};

/// A query, a key and a value.
#[derive(Debug)]
pub struct CafInputs<B: CafBackend>([Tensor<B, 4>; 3]);

impl<B: CafBackend> CafInputs<B>
where
    Autodiff<B>: CafBackend,
{
    /// Random inputs on the default device.
    pub fn new(CafCase { heads, width, queries, keys }: CafCase, dtype: DType) -> Self {
        Self([queries, keys, keys].map(|rows| random([1, heads, rows, width], 1.0).cast(dtype)))
    }

    /// The forward pass, as in inference.
    pub fn forward(&self, implementation: Implementation) -> Tensor<B, 4> {
        attend(implementation, self.0.clone())
    }

    /// The forward pass, ready for `backward`.
    pub fn tracked_forward(&self, implementation: Implementation) -> Tensor<Autodiff<B>, 4> {
        attend(implementation, self.0.clone().map(|input| Tensor::from_inner(input).require_grad()))
    }
}

fn attend<B: CafBackend>(
    implementation: Implementation,
    [query, key, value]: [Tensor<B, 4>; 3],
) -> Tensor<B, 4> {
    let attend = match implementation {
        Implementation::Kernels => caf,
        Implementation::Burn => reference::caf,
    };
    attend(query, key, value, None, CafOptions::default()).expect("the shapes agree")
}
