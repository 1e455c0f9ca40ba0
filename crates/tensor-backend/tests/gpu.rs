//! The GPU kernels against the plain ones on the CPU.
#![cfg(any(feature = "cuda", feature = "wgpu"))]

use burn::backend::Flex;
use burn::tensor::Tensor;
use kernel_testing::{assert_close, check, uniform, values};
use proptest::sample::select;
use tensor_backend::{
    Activation, Backprop, FeedForward, Heads, Norm, Plain, Precision, Rotation, Rows,
};

type Shape = (usize, usize, Heads, Activation);

/// The result of every operation, by name.
fn run<K: Backprop>(
    kernels: &K,
    (tokens, hidden, heads, activation): Shape,
) -> Vec<(&'static str, Vec<f32>)> {
    let width = heads.query * heads.width;
    let random = |shape: [usize; 2], seed| -> Rows<K> {
        Tensor::from_data(uniform(shape, seed).into_data(), &kernels.device())
    };
    let layer = |outputs: usize, inputs: usize, biased: bool| {
        let weight = uniform([outputs, inputs], 1) / (inputs as f32).sqrt();
        kernels.load_linear(weight.into_data(), biased.then(|| uniform([outputs], 2).into_data()))
    };
    let (input, qkv) = (
        random([width, tokens], 3).transpose() * 2.0,
        random([tokens, heads.qkv_width()], 4) * 2.0,
    );
    let block =
        FeedForward::gated(layer(2 * hidden, width, false), activation, layer(width, hidden, true));
    let vector = |seed| random([1, width], seed).squeeze_dim(0);
    let rotation = Rotation::new(random([tokens, heads.width / 3], 5) * 3.0);
    let lengths: Vec<usize> =
        [tokens / 3, tokens - tokens / 3].into_iter().filter(|&length| length > 0).collect();
    let bias =
        Tensor::from_data(uniform([heads.query, tokens, tokens], 6).into_data(), &kernels.device());

    let mut cache = kernels.cache(heads, tokens);
    kernels.attend_causal(qkv.clone(), &mut cache);
    let mut cache = kernels.copy_cache(&cache, tokens / 2, 2 * tokens);
    let results = [
        ("linear", kernels.linear(input.clone(), &layer(hidden, width, true), Some(activation))),
        ("feed_forward", kernels.feed_forward(input.clone(), &block, input.clone())),
        ("layer norm", kernels.norm(input.clone(), &Norm::layer(vector(7), vector(8), 1e-5))),
        ("RMS norm", kernels.norm(input.clone(), &Norm::rms(vector(7), 1e-5))),
        ("rotate", kernels.rotate(qkv.clone(), heads, &rotation)),
        ("attend", kernels.attend(qkv.clone(), heads, &lengths, Some(&bias))),
        ("attend_each", kernels.attend_each(qkv.clone(), heads, &lengths)),
        ("attend_causal", kernels.attend_causal(qkv.clone(), &mut cache)),
        ("product", kernels.product(input.transpose(), qkv)),
    ];
    results.into_iter().map(|(name, result)| (name, values(result))).collect()
}

fn equals_the_plain_kernels(kernels: &impl Backprop, tolerance: f32, cases: u32) {
    let heads =
        [Heads { query: 4, key_value: 2, width: 6 }, Heads { query: 1, key_value: 1, width: 73 }];
    let activations =
        select(&[Activation::Gelu, Activation::GeluTanh, Activation::Silu, Activation::Relu]);
    let compare = |shape: Shape| {
        for ((name, found), (_, expected)) in
            run(kernels, shape).iter().zip(run(&Plain::<Flex>::default(), shape))
        {
            assert_close(name, found, &expected, tolerance);
        }
    };
    check(cases, (1..20usize, 1..300usize, select(heads.to_vec()), activations), compare);
    // More keys than a block holds.
    compare((270, 5, heads[0], Activation::Silu));
}

macro_rules! on {
    ($name:ident, $open:ident, $cases:literal) => {
        mod $name {
            use super::*;

            #[test]
            fn f32_equals_the_plain_kernels() {
                equals_the_plain_kernels(
                    &tensor_backend::gpu::$open(0, Precision::F32).unwrap(),
                    1e-4,
                    $cases,
                );
            }

            #[test]
            fn half_precision_stays_near() {
                equals_the_plain_kernels(
                    &tensor_backend::gpu::$open(0, Precision::Bf16).unwrap(),
                    2e-2,
                    $cases,
                );
            }
        }
    };
}

#[cfg(feature = "cuda")]
on!(cuda, on_cuda, 60);
#[cfg(feature = "wgpu")]
on!(wgpu, on_wgpu, 6);

/// Metal gets kernels as WGSL, where Vulkan gets SPIR-V. cubecl goes by the backend's name, so any adapter can stand in.
#[cfg(feature = "wgpu")]
mod wgsl_on_wgpu {
    use ::wgpu::{Backend, DeviceDescriptor, Features, Instance};
    use burn::backend::wgpu::{WgpuRuntime, WgpuSetup, init_device};
    use cubecl::future::block_on;
    use tensor_backend::gpu::{Gpu, on_wgpu};

    use super::*;

    #[test]
    fn both_precisions_match_the_plain_kernels() {
        // This also configures cubecl.
        on_wgpu(0, Precision::F32).unwrap();
        let instance = Instance::default();
        let adapter = block_on(instance.request_adapter(&Default::default())).unwrap();
        let wanted = DeviceDescriptor {
            required_features: adapter.features()
                - Features::all_experimental_mask()
                - Features::MAPPABLE_PRIMARY_BUFFERS,
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = block_on(adapter.request_device(&wanted)).unwrap();
        let device = init_device(
            WgpuSetup { instance, adapter, device, queue, backend: Backend::Metal },
            Default::default(),
        );
        for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Bf16, 2e-2)] {
            equals_the_plain_kernels(
                &Gpu::<WgpuRuntime>::new(device.clone(), precision),
                tolerance,
                4,
            );
        }
    }
}

#[cfg(feature = "cuda")]
#[test]
fn a_toolkit_without_its_headers_is_found_wanting() {
    let folder = tempfile::tempdir().unwrap();
    for toolkit in [None, Some(folder.path().to_owned())] {
        assert!(tensor_backend::gpu::check_toolkit(toolkit).unwrap_err().contains("CUDA_PATH"));
    }
}
