//! Vectorised exponentials: softmax's two passes, and the activations.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use ndarray::ArrayViewMut2;
use pulp::{Simd, WithSimd};

use super::isa::Isa;
use crate::Activation;

/// The greatest value, or negative infinity for none.
pub fn max(values: &[f32]) -> f32 {
    Isa::detect().arch.dispatch(Max(values))
}

/// Replaces each value with `exp(value − shift)`, and returns their sum.
///
/// ```
/// use tensor_backend::cpu::{exp_and_sum, max};
///
/// let mut logits = [1000.0, 1000.0, f32::NEG_INFINITY];
/// let shift = max(&logits);
/// assert_eq!(exp_and_sum(&mut logits, shift), 2.0);
/// assert_eq!(logits, [1.0, 1.0, 0.0]);
/// ```
pub fn exp_and_sum(values: &mut [f32], shift: f32) -> f32 {
    Isa::detect().arch.dispatch(ExpAndSum { values, shift })
}

/// Softmax without its division. Returns the divisor.
pub(super) fn exponentiate(isa: Isa, values: &mut [f32]) -> f32 {
    let shift = isa.arch.dispatch(Max(values));
    isa.arch.dispatch(ExpAndSum { values, shift })
}

/// Adds the start of `bias` to each contiguous row, then applies the activation.
pub(super) fn shift_and_activate(
    isa: Isa,
    rows: ArrayViewMut2<f32>,
    bias: Option<&[f32]>,
    activation: Option<Activation>,
) {
    if bias.is_some() || activation.is_some() {
        isa.arch.dispatch(ShiftAndActivate { rows, bias, activation });
    }
}

/// Turns a row of gates and then values into their gradients, given that of `silu(gate) · value`.
pub(super) fn silu_gate_backward(isa: Isa, both: &mut [f32], gradient: &[f32]) {
    isa.arch.dispatch(SiluGateBackward { both, gradient });
}

struct SiluGateBackward<'a> {
    both: &'a mut [f32],
    gradient: &'a [f32],
}

impl WithSimd for SiluGateBackward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (gates, values) = self.both.split_at_mut(self.gradient.len());
        let pairs = gates.chunks_mut(S::F32_LANES).zip(values.chunks_mut(S::F32_LANES));
        for ((gates, values), gradient) in pairs.zip(self.gradient.chunks(S::F32_LANES)) {
            let (gate, value) = (simd.partial_load_f32s(gates), simd.partial_load_f32s(values));
            let (gradient, one) = (simd.partial_load_f32s(gradient), simd.splat_f32s(1.0));
            let sigmoid = times_sigmoid(simd, one, gate);
            let silu = simd.mul_f32s(gate, sigmoid);
            let slope = simd.mul_add_e_f32s(silu, simd.sub_f32s(one, sigmoid), sigmoid);
            simd.partial_store_f32s(gates, simd.mul_f32s(simd.mul_f32s(gradient, value), slope));
            simd.partial_store_f32s(values, simd.mul_f32s(gradient, silu));
        }
    }
}

struct Max<'a>(&'a [f32]);

impl WithSimd for Max<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let (vectors, rest) = S::as_simd_f32s(self.0);
        let (groups, vectors) = vectors.as_chunks::<4>();
        // Four running maxima hide the instruction's latency.
        let mut maxima = [simd.splat_f32s(f32::NEG_INFINITY); 4];
        for group in groups {
            for (max, &vector) in maxima.iter_mut().zip(group) {
                *max = simd.max_f32s(*max, vector);
            }
        }
        let mut max = maxima[0];
        for &vector in maxima[1..].iter().chain(vectors) {
            max = simd.max_f32s(max, vector);
        }
        rest.iter().copied().fold(simd.reduce_max_f32s(max), f32::max)
    }
}

struct ExpAndSum<'a> {
    values: &'a mut [f32],
    shift: f32,
}

impl WithSimd for ExpAndSum<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let shift = simd.splat_f32s(self.shift);
        let (vectors, rest) = S::as_mut_simd_f32s(self.values);
        let mut sum = simd.splat_f32s(0.0);
        for vector in vectors {
            *vector = exp(simd, simd.sub_f32s(*vector, shift));
            sum = simd.add_f32s(sum, *vector);
        }
        if !rest.is_empty() {
            let last = exp(simd, simd.sub_f32s(simd.partial_load_f32s(rest), shift));
            simd.partial_store_f32s(rest, last);
        }
        simd.reduce_sum_f32s(sum) + rest.iter().sum::<f32>()
    }
}

struct ShiftAndActivate<'a, 'b> {
    rows: ArrayViewMut2<'a, f32>,
    bias: Option<&'b [f32]>,
    activation: Option<Activation>,
}

impl WithSimd for ShiftAndActivate<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for row in self.rows.rows_mut() {
            let row = row.into_slice().expect("rows are contiguous");
            for (value, bias) in row.iter_mut().zip(self.bias.unwrap_or_default()) {
                *value += bias;
            }
            let Some(activation) = self.activation else { continue };
            let (vectors, rest) = S::as_mut_simd_f32s(row);
            for vector in vectors {
                *vector = activate(simd, *vector, activation);
            }
            if !rest.is_empty() {
                let last = activate(simd, simd.partial_load_f32s(rest), activation);
                simd.partial_store_f32s(rest, last);
            }
        }
    }
}

#[inline(always)]
pub(super) fn activate<S: Simd>(simd: S, x: S::f32s, activation: Activation) -> S::f32s {
    match activation {
        Activation::Relu => simd.max_f32s(simd.splat_f32s(0.0), x),
        Activation::Silu => times_sigmoid(simd, x, x),
        // (1 + tanh u) / 2 is the sigmoid of 2u.
        Activation::GeluTanh => {
            const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
            let factor = polynomial(simd, simd.mul_f32s(x, x), [SLOPE, SLOPE * 0.044715]);
            times_sigmoid(simd, x, simd.mul_f32s(x, factor))
        }
        // max(x, 0) − |x| · erfc(|x| / √2) / 2, with Abramowitz and Stegun's erfc (7.1.26), good to 1.5e-7.
        Activation::Gelu => {
            let magnitude = simd.abs_f32s(x);
            let t = simd.div_f32s(
                simd.splat_f32s(1.0),
                polynomial(simd, magnitude, [1.0, 0.327_591_1 * FRAC_1_SQRT_2]),
            );
            let series = polynomial(
                simd,
                t,
                [0.0, 0.254_829_6, -0.284_496_72, 1.421_413_8, -1.453_152_1, 1.061_405_4],
            );
            let minus_half = simd.mul_f32s(magnitude, simd.splat_f32s(-0.5));
            let erfc = simd.mul_f32s(series, exp(simd, simd.mul_f32s(minus_half, magnitude)));
            simd.mul_add_e_f32s(minus_half, erfc, simd.max_f32s(simd.splat_f32s(0.0), x))
        }
    }
}

#[inline(always)]
fn times_sigmoid<S: Simd>(simd: S, x: S::f32s, logit: S::f32s) -> S::f32s {
    simd.div_f32s(x, simd.add_f32s(simd.splat_f32s(1.0), exp(simd, simd.neg_f32s(logit))))
}

/// `exp(x)` as 2ⁿ · 2ᶠ with n whole and |f| ≤ ½. It is exactly zero below −88, and infinite above 88.
#[inline(always)]
fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    /// Adding this rounds to a whole number, and leaves that number's biased exponent in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    /// Taylor's series of 2ᶠ.
    const SERIES: [f32; 7] = {
        let (mut terms, mut power) = ([1.0; 7], 1);
        while power < terms.len() {
            terms[power] = terms[power - 1] * LN_2 / power as f32;
            power += 1;
        }
        terms
    };
    let exponent = simd.mul_f32s(x, simd.splat_f32s(LOG2_E));
    // In this order, x86 lets a NaN through.
    let exponent =
        simd.min_f32s(simd.splat_f32s(128.0), simd.max_f32s(simd.splat_f32s(-127.0), exponent));
    let rounded = simd.add_f32s(exponent, simd.splat_f32s(ROUNDER));
    let fraction = simd.sub_f32s(exponent, simd.sub_f32s(rounded, simd.splat_f32s(ROUNDER)));
    let whole = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(rounded), simd.splat_u32s(23));
    simd.mul_f32s(polynomial(simd, fraction, SERIES), simd.transmute_f32s_u32s(whole))
}

/// The polynomial with these coefficients, constant term first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::f32s, coefficients: [f32; N]) -> S::f32s {
    let mut sum = simd.splat_f32s(coefficients[N - 1]);
    for &coefficient in coefficients[..N - 1].iter().rev() {
        sum = simd.mul_add_e_f32s(sum, x, simd.splat_f32s(coefficient));
    }
    sum
}
