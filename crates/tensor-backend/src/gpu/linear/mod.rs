//! Linear layers: a product for many rows, and one launch that streams the weights for a few.

mod streaming;
mod weights;

use std::ops::Range;

use burn::tensor::{DType, TensorData};
use burn_cubecl::CubeRuntime;

use self::weights::Piece;
use super::matrices::{VECTOR, most_bytes};
use super::product::epilogue::Epilogue;
use super::scalars::SLOTS;
use super::transformer::{Cube, view};
use super::{Gpu, Matrices, product, rowwise};
use crate::Norm;

/// A linear layer of [`Gpu`].
#[derive(Debug)]
pub struct Linear<R: CubeRuntime> {
    /// One, unless the weight is more than the device binds at once.
    pieces: Vec<Piece<R>>,
    bias: Option<Matrices<R>>,
    pub(super) inputs: usize,
    pub(super) outputs: usize,
}

impl<R: CubeRuntime> Linear<R> {
    pub(super) fn upload(gpu: &Gpu<R>, weight: TensorData, bias: Option<TensorData>) -> Self {
        let [outputs, inputs] = weight.shape.dims();
        let row_bytes = inputs * weight.dtype.size();
        let piece = |rows: Range<usize>| {
            let bytes = weight.as_bytes()[rows.start * row_bytes..rows.end * row_bytes].to_vec();
            let own = TensorData::from_bytes_vec(bytes, [rows.len(), inputs], weight.dtype);
            Piece::upload(rows, own, &gpu.device, gpu.dtype, gpu.has_byte_weights)
        };
        let bias = bias.map(|bias| {
            Matrices::from_bytes(
                &gpu.device,
                [outputs],
                DType::F32,
                bias.convert::<f32>().as_bytes(),
            )
        });
        Self { pieces: split(gpu, outputs, inputs).map(piece).collect(), bias, inputs, outputs }
    }

    /// From a weight that is on the device. It is kept as floats.
    pub(super) fn pack(gpu: &Gpu<R>, weight: &Matrices<R>, bias: Option<Matrices<R>>) -> Self {
        let [.., outputs, inputs] = weight.shape();
        let piece =
            |rows: Range<usize>| Piece::of_floats(rows.clone(), &weight.rows(rows), gpu.dtype);
        Self { pieces: split(gpu, outputs, inputs).map(piece).collect(), bias, inputs, outputs }
    }

    pub(super) fn look_up(&self, wanted: &[u32], out: &Matrices<R>) {
        assert!(
            wanted.iter().all(|&row| (row as usize) < self.outputs),
            "the table has no such row"
        );
        self.pieces.iter().for_each(|piece| piece.look_up(wanted, out));
    }

    /// `out = epilogue(norm(input) · weightᵀ + bias)`.
    pub(super) fn apply(
        &self,
        gpu: &Gpu<R>,
        input: &Matrices<R>,
        norm: Option<&Norm<Cube<R>>>,
        epilogue: Epilogue<R>,
        out: &Matrices<R>,
    ) {
        let [.., rows, depth] = input.shape();
        assert!(
            (self.inputs..=self.inputs.next_multiple_of(VECTOR)).contains(&depth),
            "the input does not fit the layer"
        );
        if epilogue.is_gated && self.pieces.len() > 1 {
            let both = out.allocate([1, 1, rows, self.outputs], DType::F32);
            self.apply(gpu, input, norm, Epilogue::default(), &both);
            return epilogue.apply(&both, &[], out);
        }

        let is_few = rows <= SLOTS;
        let fused_norm = norm
            .filter(|norm| is_few && !norm.centre && input.has_vector_rows())
            .map(|norm| (view(norm.weight.clone()), norm.epsilon))
            .filter(|(weight, _)| weight.has_vector_rows());
        let mut input = match norm {
            Some(norm) if fused_norm.is_none() => rowwise::norm(input, norm, gpu.dtype),
            _ => input.clone(),
        };
        if is_few && !input.has_vector_rows() {
            let padded = input.allocate([rows, depth.next_multiple_of(VECTOR)], input.dtype());
            input.copy_to(&padded);
            input = padded;
        }

        for piece in &self.pieces {
            let own = |all: &Matrices<R>| match self.pieces.len() {
                1 => all.clone(),
                _ => all.columns(piece.outputs.clone()),
            };
            let [bias, residual] =
                [&self.bias, &epilogue.residual].map(|all| all.as_ref().map(own));
            let epilogue = Epilogue { bias, residual, ..epilogue.clone() };
            if is_few {
                streaming::multiply(&input, fused_norm.as_ref(), piece, &epilogue, &own(out));
            } else {
                product::multiply(gpu.cores, &input, &piece.floats().t(), &epilogue, &own(out));
            }
        }
    }
}

/// The outputs of each piece of a weight.
fn split<R: CubeRuntime>(
    gpu: &Gpu<R>,
    outputs: usize,
    inputs: usize,
) -> impl Iterator<Item = Range<usize>> {
    let row_bytes = inputs.next_multiple_of(VECTOR) * gpu.dtype.size();
    let rows = (most_bytes(&R::client(&gpu.device)) / row_bytes / VECTOR).max(1) * VECTOR;
    (0..outputs).step_by(rows).map(move |first| first..outputs.min(first + rows))
}
