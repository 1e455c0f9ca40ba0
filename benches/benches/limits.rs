//! What this machine can do at best, on all its cores: f32 arithmetic, and reading memory.
//!
//! Criterion's "elements a second" are floating-point operations here.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

/// Enough independent sums to hide the latency of a multiply-add, few enough for AVX2's registers.
const SUMS: usize = 12;

/// Multiply-adds on registers alone. Gives the operations done, and a result that needs them all.
struct Arithmetic;

impl WithSimd for Arithmetic {
    type Output = (u64, f32);

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        const ROUNDS: usize = 4_000_000;
        let factor = simd.splat_f32s(black_box(0.37));
        let mut sums = black_box([factor; SUMS]);
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f32s(factor, factor, *sum);
            }
        }
        (
            (2 * S::F32_LANES * SUMS * ROUNDS) as u64,
            sums.into_iter().map(|sum| simd.reduce_sum_f32s(sum)).sum(),
        )
    }
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let mut group = criterion.benchmark_group("limits");
    let threads = rayon::current_num_threads();

    group.throughput(Throughput::Elements(Arch::new().dispatch(Arithmetic).0 * threads as u64));
    group.bench_function("f32_arithmetic", |bencher| {
        bencher.iter(|| rayon::broadcast(|_| Arch::new().dispatch(Arithmetic)))
    });

    // Far larger than any cache.
    let memory = vec![1u32; 256 << 20];
    let read = |part: &[u32]| {
        Arch::new().dispatch(
            #[inline(always)]
            || part.iter().fold(0, |sum, word| sum ^ word),
        )
    };
    group.throughput(Throughput::BytesDecimal(size_of_val(&memory[..]) as u64));
    group.bench_function("memory_read", |bencher| {
        bencher.iter(|| memory.par_chunks(memory.len() / threads).map(read).max())
    });
    group.finish();
}
