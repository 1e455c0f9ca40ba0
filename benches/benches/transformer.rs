//! The tuned kernels beside stock burn, at SmolVLM's shapes.
//!
//! Criterion's "elements a second" are floating-point operations here.

use std::convert::Infallible;

use burn::backend::Flex;
use burn::tensor::{Distribution, Tensor};
use criterion::{Criterion, Throughput};
use tensor_backend::{Cpu, Heads, Kernels, LayerInfo, Plain, Precision};

fn random(rows: usize, columns: usize) -> Tensor<Flex, 2> {
    Tensor::random([rows, columns], Distribution::Normal(0.0, 1.0), &Default::default())
}

fn measure(criterion: &mut Criterion, name: &str, kernels: &impl Kernels<Backend = Flex>) {
    let mut group = criterion.benchmark_group(name);
    for (rows, inputs, outputs) in [(1024, 768, 3072), (1024, 3072, 768), (1, 960, 49280)] {
        let mut info = LayerInfo::default();
        (info.shape, info.has_many_rows) = ([outputs, inputs], rows > 1);
        let weight = || Ok::<_, Infallible>(random(outputs, inputs).into_data());
        let (input, Ok(layer)) = (random(rows, inputs), kernels.load_layer(&info, weight, None));
        group.throughput(Throughput::Elements((2 * rows * inputs * outputs) as u64));
        group.bench_function(format!("linear {rows}x{inputs}x{outputs}"), |bencher| {
            bencher.iter(|| kernels.linear(input.clone(), &layer, None));
        });
    }

    let (tokens, heads) = (1024, Heads { query: 12, key_value: 12, width: 64 });
    let qkv = random(tokens, heads.qkv_width());
    group
        .throughput(Throughput::Elements((4 * tokens * tokens * heads.query * heads.width) as u64));
    group.bench_function("attention", |bencher| {
        bencher.iter(|| kernels.attend(qkv.clone(), heads, &[tokens], None))
    });
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    measure(&mut criterion, "burn", &Plain::<Flex>::default());
    measure(&mut criterion, "f32", &Cpu::new(Precision::F32));
    measure(&mut criterion, "bf16", &Cpu::new(Precision::Bf16));
    measure(&mut criterion, "int8", &Cpu::new(Precision::Int8));
    measure(&mut criterion, "int4", &Cpu::new(Precision::Int4));
}
