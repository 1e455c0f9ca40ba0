//! Dot products of vectors that are stored as a little-endian `f32` scale, and then an `i8` for each component.

const BLOCK: usize = 128;

/// Those of a query with each of some vectors of its size, which lie side by side.
pub fn dot_products(query: &[u8], block: &[u8]) -> Vec<f32> {
    pulp::Arch::new().dispatch(Scan { query, block })
}

/// That of two vectors.
pub fn dot_product(left: &[u8], right: &[u8]) -> f32 {
    dot(left, right)
}

/// It is compiled for each set of instructions.
struct Scan<'a> {
    query: &'a [u8],
    block: &'a [u8],
}

impl pulp::WithSimd for Scan<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) -> Vec<f32> {
        let mut cosines = vec![0.0; self.block.len() / self.query.len()];
        for (cosine, vector) in cosines.iter_mut().zip(self.block.chunks_exact(self.query.len())) {
            *cosine = dot(self.query, vector);
        }
        cosines
    }
}

#[inline(always)]
fn dot(left: &[u8], right: &[u8]) -> f32 {
    let (Some((left_scale, left)), Some((right_scale, right))) =
        (left.split_first_chunk(), right.split_first_chunk())
    else {
        return 0.0;
    };
    let product = |a: u8, b: u8| i32::from(a as i8) * i32::from(b as i8);
    let (left_blocks, left_rest) = left.as_chunks::<BLOCK>();
    let (right_blocks, right_rest) = right.as_chunks::<BLOCK>();
    let mut sum: i32 = left_rest.iter().zip(right_rest).map(|(&a, &b)| product(a, b)).sum();
    // Written so, it compiles to paired 16-bit products, and is twice as fast as with iterators.
    for (left, right) in left_blocks.iter().zip(right_blocks) {
        for index in 0..BLOCK {
            sum += product(left[index], right[index]);
        }
    }
    sum as f32 * f32::from_le_bytes(*left_scale) * f32::from_le_bytes(*right_scale)
}
