//! Brings a side of a product into the type and the layout that tensor cores read.

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use crate::gpu::{Matrices, UNITS, View, across_cube, coordinates, element_count, read};

/// The cubes that share the search for a tensor's greatest element.
const SEARCHING_CUBES: usize = 128;
const EXPONENT_BITS: u32 = 0x7f80_0000;
/// As a change of an f32's exponent: the greatest element is brought to between 2¹⁴ and 2¹⁵.
const HEADROOM: u32 = 14 << 23;
/// Below this exponent, the divisor's reciprocal would be out of range.
const LEAST_EXPONENT: u32 = 30 << 23;

/// `side` in `dtype`, with zeros up to so many rows and columns. It keeps its layout, and is copied only if it must be.
/// With `is_sliced` it is then a whole tensor.
///
/// Gradients lie far below f16's range, so f32 is scaled to fit. The divisor is then added to `divisors`.
pub(super) fn prepare<R: CubeRuntime>(
    side: &Matrices<R>,
    [rows, columns]: [usize; 2],
    dtype: DType,
    is_sliced: bool,
    divisors: &mut Vec<Matrices<R>>,
) -> Matrices<R> {
    if side.is_column_major() {
        return prepare(&side.t(), [columns, rows], dtype, is_sliced, divisors).t();
    }
    let [batch, heads, ..] = side.shape();
    let shape = [batch, heads, rows, columns];
    if !is_sliced && side.dtype() == dtype && side.shape() == shape && side.binding().is_some() {
        return side.clone();
    }
    let divisor = (side.dtype() == DType::F32 && dtype == DType::F16).then(|| {
        let partial = side.allocate([SEARCHING_CUBES], DType::F32);
        let divisor = side.allocate([1], DType::F32);
        for (from, to, headroom) in [(side, &partial, 0), (&partial, &divisor, HEADROOM)] {
            let (count, dim) = to.cubes(to.shape()[3]);
            greatest_power_of_two::launch::<R>(
                to.client(),
                count,
                dim,
                from.arg(),
                to.arg(),
                headroom,
            );
        }
        divisor
    });
    let packed = side.allocate(shape, dtype);
    side.divide_into(divisor.as_ref(), &packed);
    divisors.extend(divisor);
    packed
}

/// Each cube writes the greatest power of two that its share of the elements reach, less `headroom`.
#[cube(launch)]
fn greatest_power_of_two(from: &View<f32>, to: &mut View<f32>, headroom: u32) {
    let mut greatest = 0.0f32;
    for index in range_stepped(ABSOLUTE_POS, element_count::<f32>(from), to.columns * UNITS) {
        let (matrix, row, column) = coordinates::<f32>(from, index);
        greatest = max(greatest, read::<f32>(from, matrix, row, column).abs());
    }
    let exponent = u32::reinterpret(across_cube(greatest, true)) & EXPONENT_BITS;
    if UNIT_POS == 0 && CUBE_POS < to.columns {
        to.values[CUBE_POS] = f32::reinterpret(max(exponent, LEAST_EXPONENT) - headroom);
    }
}
