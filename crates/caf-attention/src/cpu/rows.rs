//! Passes over matrices with contiguous rows, vectorised for the CPU that runs them.

use ndarray::{Array1, Array2, ArrayRef2, ArrayView1, ArrayViewMut2, CowArray, Ix2, Zip};
use pulp::{Arch, Simd, WithSimd};
use tensor_backend::cpu::exp_and_sum;

use crate::Kernel;

pub(super) type Matrix<'a> = CowArray<'a, f32, Ix2>;

/// φ(x)
pub(super) fn activate(x: Matrix, kernel: Kernel) -> Matrix {
    match kernel {
        Kernel::Identity => x,
        Kernel::Relu => map(&x, |x| if x < 0.0 { 0.0 } else { x }).into(),
        Kernel::EluPlusOne => {
            let mut result = map(&x, |x| x.min(0.0));
            exp_and_sum(result.as_slice_mut().expect("a new array is contiguous"), 0.0);
            result.zip_mut_with(&x, |result, &x| *result += if x < 0.0 { 0.0 } else { x });
            result.into()
        }
    }
}

/// Turns the gradient of φ(x) into that of x. Each φ's slope follows from its value.
pub(super) fn chain(gradient: &mut ArrayRef2<f32>, activated: &ArrayRef2<f32>, kernel: Kernel) {
    match kernel {
        Kernel::Identity => {}
        Kernel::Relu => {
            gradient.zip_mut_with(activated, |g, &y| *g = if y > 0.0 { *g } else { 0.0 })
        }
        Kernel::EluPlusOne => gradient.zip_mut_with(activated, |g, &y| *g *= y.min(1.0)),
    }
}

fn map(x: &ArrayRef2<f32>, function: impl Fn(f32) -> f32) -> Array2<f32> {
    let mut result = Array2::zeros(x.dim());
    Zip::from(&mut result).and(x).for_each(|result, &x| *result = function(x));
    result
}

/// The sum of the rows whose index is `included`.
pub(super) fn sum(rows: &ArrayRef2<f32>, included: impl Fn(usize) -> bool) -> Array1<f32> {
    Arch::new().dispatch(Sum { rows, included }).into()
}

/// Copies `source` to each row whose index is `included`, and zeros to the others.
pub(super) fn fill(
    rows: &mut ArrayRef2<f32>,
    source: ArrayView1<f32>,
    included: impl Fn(usize) -> bool,
) {
    let source = contiguous(source);
    for (index, row) in rows.outer_iter_mut().enumerate() {
        let row = row.into_slice().expect("rows are contiguous");
        if included(index) { row.copy_from_slice(source) } else { row.fill(0.0) }
    }
}

/// Writes each valid row less `mean` to `out`, and zeros for the others.
pub(super) fn centre(
    rows: &ArrayRef2<f32>,
    mean: &Array1<f32>,
    valid: &[bool],
    out: ArrayViewMut2<f32>,
) {
    Arch::new().dispatch(Centre { rows, mean: contiguous(mean.view()), valid, out });
}

fn contiguous(row: ArrayView1<'_, f32>) -> &[f32] {
    row.to_slice().expect("rows are contiguous")
}

struct Sum<'a, F> {
    rows: &'a ArrayRef2<f32>,
    included: F,
}

impl<F: Fn(usize) -> bool> WithSimd for Sum<'_, F> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Vec<f32> {
        let width = self.rows.ncols();
        let mut sums = vec![simd.splat_f32s(0.0); width.div_ceil(S::F32_LANES)];
        for (index, row) in self.rows.outer_iter().enumerate() {
            if !(self.included)(index) {
                continue;
            }
            let (vectors, rest) = S::as_simd_f32s(contiguous(row));
            for (sum, &vector) in sums.iter_mut().zip(vectors) {
                *sum = simd.add_f32s(*sum, vector);
            }
            if let Some(sum) = sums.get_mut(vectors.len()) {
                *sum = simd.add_f32s(*sum, simd.partial_load_f32s(rest));
            }
        }
        pulp::bytemuck::cast_slice(&sums)[..width].to_vec()
    }
}

struct Centre<'a, 'b> {
    rows: &'a ArrayRef2<f32>,
    mean: &'a [f32],
    valid: &'a [bool],
    out: ArrayViewMut2<'b, f32>,
}

impl WithSimd for Centre<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (means, mean_rest) = S::as_simd_f32s(self.mean);
        let mean_rest = simd.partial_load_f32s(mean_rest);
        let rows = self.rows.outer_iter().zip(self.out.outer_iter_mut());
        for ((row, out), &valid) in rows.zip(self.valid) {
            let out = out.into_slice().expect("rows are contiguous");
            if !valid {
                out.fill(0.0);
                continue;
            }
            let (vectors, rest) = S::as_simd_f32s(contiguous(row));
            let (outs, out_rest) = S::as_mut_simd_f32s(out);
            for ((out, &vector), &mean) in outs.iter_mut().zip(vectors).zip(means) {
                *out = simd.sub_f32s(vector, mean);
            }
            if !rest.is_empty() {
                let last = simd.sub_f32s(simd.partial_load_f32s(rest), mean_rest);
                simd.partial_store_f32s(out_rest, last);
            }
        }
    }
}
