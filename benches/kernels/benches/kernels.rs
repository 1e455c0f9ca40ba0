//! Criterion benchmarks of the CPU kernels: `cargo bench -p kernel-bench -- FILTER`.

use burn::backend::Flex;
use burn::tensor::DType;
use criterion::{BatchSize, Criterion, SamplingMode, criterion_group, criterion_main};
use kernel_bench::Implementation::Kernels;
use kernel_bench::{CafInputs, Case, LossInputs};

fn kernels(criterion: &mut Criterion) {
    for case in Case::all() {
        let mut group = criterion.benchmark_group(case.to_string());
        group.sample_size(10).sampling_mode(SamplingMode::Flat);
        match case {
            Case::Caf(case) => {
                group.bench_function("caf_forward", |bencher| {
                    let inputs = CafInputs::<Flex>::new(case, DType::F32);
                    bencher.iter(|| inputs.forward(Kernels));
                });
                group.bench_function("caf_backward", |bencher| {
                    let inputs = CafInputs::<Flex>::new(case, DType::F32);
                    let forward = || inputs.tracked_forward(Kernels);
                    bencher.iter_batched(
                        forward,
                        |output| output.backward(),
                        BatchSize::PerIteration,
                    );
                });
            }
            Case::Loss(case) => {
                group.bench_function("loss_time", |bencher| {
                    let inputs = LossInputs::<Flex>::new(case, DType::F32);
                    bencher.iter(|| inputs.step(Kernels));
                });
            }
        }
    }
}

criterion_group!(benches, kernels);
criterion_main!(benches);
