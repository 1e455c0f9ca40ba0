//! Matrix products from and to any float type and strides: on tensor cores, or in true f32.

pub(super) mod epilogue;
mod exact;
mod operand;

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;

use self::epilogue::{Epilogue, Form};
use super::matrices::VECTOR;
use super::{Matrices, TensorCores};

/// Roughly the number of cubes that keeps a large card busy.
const ENOUGH_CUBES: usize = 128;
/// The least depth that is worth a cube of its own.
const MIN_SLICE: usize = 128;

/// What a product is added to.
#[derive(Debug)]
pub enum Addend<'a, R: CubeRuntime> {
    /// Nothing.
    Zero,
    /// One f32 row for each matrix, added to all of its rows.
    Row(&'a Matrices<R>),
    /// What the output held.
    Output,
}

/// `out = lhs · rhs + addend` for each matrix. With `cores`, both sides are rounded to their type. Sums are in f32.
///
/// # Panics
/// If the shapes do not multiply.
pub fn product<R: CubeRuntime>(
    cores: Option<TensorCores>,
    lhs: &Matrices<R>,
    rhs: &Matrices<R>,
    addend: Addend<R>,
    out: &Matrices<R>,
) {
    let ([batch, heads, rows, columns], depth) = (out.shape(), lhs.shape()[3]);
    assert_eq!(lhs.shape(), [batch, heads, rows, depth], "the left side does not fit");
    assert_eq!(rhs.shape(), [batch, heads, depth, columns], "the right side does not fit");
    let epilogue = match addend {
        Addend::Zero => Epilogue::default(),
        Addend::Row(row) => Epilogue { bias: Some(row.clone()), ..Default::default() },
        Addend::Output => Epilogue { accumulates: true, ..Default::default() },
    };
    multiply(cores, lhs, rhs, &epilogue, out);
}

/// As [`product`], but either side may end in zeros that the other lacks, and `rhs` in columns that are not wanted.
pub(super) fn multiply<R: CubeRuntime>(
    cores: Option<TensorCores>,
    lhs: &Matrices<R>,
    rhs: &Matrices<R>,
    epilogue: &Epilogue<R>,
    out: &Matrices<R>,
) {
    if cores.and_then(|cores| on_tensor_cores(cores, lhs, rhs, epilogue, out)).is_some() {
        return;
    }
    let ([batch, heads, rows, depth], columns) = (lhs.shape(), rhs.shape()[3]);
    let shape = [batch, heads, rows, columns];
    let block = exact::block(shape);
    let slices = slices(cubes_for(shape, [block; 2]), depth);
    if slices == 1 && epilogue.form() == Form::default() && out.dtype() == DType::F32 {
        return exact::multiply(lhs, rhs, 1, block, out);
    }
    let sums = out.allocate([batch * heads, slices, rows, columns], DType::F32);
    exact::multiply(lhs, rhs, slices, block, &sums);
    epilogue.apply(&sums, &[], out);
}

fn on_tensor_cores<R: CubeRuntime>(
    cores: TensorCores,
    lhs: &Matrices<R>,
    rhs: &Matrices<R>,
    epilogue: &Epilogue<R>,
    out: &Matrices<R>,
) -> Option<()> {
    // cubek chooses its vectors by the lengths of the lines in memory. Whole ones keep it to one kernel.
    let ([batch, heads, mut rows, depth], [.., rhs_depth, columns]) = (lhs.shape(), rhs.shape());
    let (mut depth, columns) = (depth.max(rhs_depth), columns.next_multiple_of(VECTOR));
    if lhs.is_column_major() {
        rows = rows.next_multiple_of(VECTOR);
    }
    // A sum over tokens has its depth outermost on both sides, where it can be cut into matrices of their own.
    let is_over_tokens = lhs.is_column_major() && !rhs.is_column_major();
    let cubes = cubes_for([batch, heads, rows, columns], cores.product_block());
    let slices = if is_over_tokens { slices(cubes, depth) } else { 1 };
    depth = depth.next_multiple_of(if is_over_tokens { slices } else { VECTOR });

    let (mut divisors, matrices) = (Vec::new(), batch * heads);
    let mut lhs = operand::prepare(lhs, [rows, depth], cores.dtype, slices > 1, &mut divisors);
    let mut rhs = operand::prepare(rhs, [depth, columns], cores.dtype, slices > 1, &mut divisors);
    if slices > 1 {
        lhs = lhs.reshaped([matrices, slices, depth / slices, rows]).t();
        rhs = rhs.reshaped([matrices, slices, depth / slices, columns]);
    }
    let is_finished = slices == 1 && divisors.is_empty() && epilogue.form() == Form::default();
    if is_finished
        && out.shape()[2..] == [rows, columns]
        && out.has_vector_rows()
        && out.binding().is_some()
    {
        return cores.multiply(&lhs, &rhs, out);
    }
    let sums = out.allocate([matrices, slices, rows, columns], DType::F32);
    cores.multiply(&lhs, &rhs, &sums)?;
    epilogue.apply(&sums, &divisors, out);
    Some(())
}

fn cubes_for([batch, heads, rows, columns]: [usize; 4], block: [usize; 2]) -> usize {
    batch * heads * rows.div_ceil(block[0]) * columns.div_ceil(block[1])
}

/// A small output of great depth would leave most of the card idle, so its depth is shared out too.
fn slices(cubes: usize, depth: usize) -> usize {
    (2 * ENOUGH_CUBES / cubes).min(depth / MIN_SLICE).max(1)
}
