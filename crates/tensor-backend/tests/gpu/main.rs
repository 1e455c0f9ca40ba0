//! The GPU kernels against the plain ones on the CPU.
#![cfg(any(feature = "cuda", feature = "wgpu"))]

mod operations;

use burn::backend::Flex;
use burn::tensor::{DType, Tensor, TensorData};
use kernel_testing::traffic::take_turn;
use kernel_testing::{assert_close, check, uniform, values};
use operations::Shape;
use proptest::sample::select;
use tensor_backend::{Activation, Backprop, FeedForward, Heads, Kernels, Plain, Precision};

const EXACT: f32 = 1e-4;
const HALF: f32 = 2e-2;
const SMALL: Shape = Shape {
    tokens: 5,
    hidden: 21,
    heads: Heads { query: 4, key_value: 2, width: 6 },
    activation: Activation::Silu,
};

macro_rules! compare {
    ($kernels:expr, $shape:expr, $tolerance:expr, $($family:ident),*) => {$(
        let expected = operations::$family(&Plain::<Flex>::default(), $shape);
        for ((name, found), (_, expected)) in operations::$family($kernels, $shape).iter().zip(expected) {
            assert_close(&format!("{name} at {:?}", $shape), found, &expected, $tolerance);
        }
    )*};
}

fn compare_all(kernels: &impl Backprop, shape: Shape, tolerance: f32) {
    compare!(
        kernels,
        shape,
        tolerance,
        layers,
        tower_attention,
        decoder_attention,
        pictures,
        training
    );
}

fn equals_the_plain_kernels(kernels: &impl Backprop, tolerance: f32, cases: u32) {
    let heads = select(vec![SMALL.heads, Heads { query: 1, key_value: 1, width: 61 }]);
    let activations =
        select(&[Activation::Gelu, Activation::GeluTanh, Activation::Silu, Activation::Relu]);
    check(
        cases,
        (1..60usize, 1..300usize, heads, activations),
        |(tokens, hidden, heads, activation)| {
            compare_all(kernels, Shape { tokens, hidden, heads, activation }, tolerance);
        },
    );
    // More queries than a block holds, and a depth that is shared out.
    let long = Shape { tokens: 800, heads: Heads { query: 2, key_value: 1, width: 6 }, ..SMALL };
    compare!(kernels, long, tolerance, training);
    compare!(kernels, Shape { tokens: 150, ..SMALL }, tolerance, decoder_attention);
}

/// Those of SmolVLM and InternVL, of SigLIP, of Qwen's tower, of Phi-4 and of Qwen.
fn attends_at_real_widths(kernels: &impl Backprop) {
    let shape = |query, key_value, width| Shape {
        tokens: 70,
        heads: Heads { query, key_value, width },
        ..SMALL
    };
    for width in [64, 72, 80] {
        compare!(kernels, shape(2, 2, width), HALF, tower_attention);
    }
    for width in [64, 128] {
        compare!(kernels, shape(4, 2, width), HALF, decoder_attention);
    }
    compare!(kernels, shape(2, 1, 64), HALF, training);
}

fn draws_the_same_tokens(kernels: &impl Backprop) {
    let ((logits, tokens), expected) =
        (operations::tokens(kernels), operations::tokens(&Plain::<Flex>::default()));
    assert_close("penalised logits", &logits, &expected.0, 1e-6);
    assert_eq!(tokens, expected.1);
}

fn looks_rows_up(kernels: &impl Kernels, tolerance: f32) {
    let (table, wanted) =
        (uniform([50, 70], 1), Vec::from_iter((0..45).map(|index| index * 7 % 50)));
    let found = kernels.look_up(&kernels.load_linear(table.to_data(), None), &wanted).unwrap();
    assert_close(
        "rows",
        &values(found),
        &values(table.select(0, Tensor::from_data(&wanted[..], &Default::default()))),
        tolerance,
    );
}

/// The weight is 130 MiB in half precision, and some adapters bind only 128. It repeats 67 rows, so `Plain` needs only those.
fn splits_a_large_weight<K: Kernels>(kernels: &K) {
    const SHAPE: [usize; 2] = [130 * 1024, 512];
    let (period, plain) = (uniform([67, SHAPE[1]], 1) / 16.0, Plain::<Flex>::default());
    let bytes = period.to_data().convert_dtype(DType::F16).as_bytes().repeat(SHAPE[0].div_ceil(67));
    let weight =
        || TensorData::from_bytes_vec(bytes[..2 * SHAPE[0] * SHAPE[1]].to_vec(), SHAPE, DType::F16);
    let (bias, layer) = (uniform([SHAPE[0]], 2), plain.load_linear(period.to_data(), None));
    let large = kernels.load_linear(weight(), Some(bias.to_data()));
    let on_device = |data| Tensor::from_data(data, &kernels.device());
    let expected = |input: TensorData| {
        let once = plain.linear(Tensor::from_data(input, &Default::default()), &layer, None);
        once.repeat_dim(1, SHAPE[0].div_ceil(67)).narrow(1, 0, SHAPE[0])
            + bias.clone().inner().unsqueeze()
    };
    for tokens in [2, 33] {
        let input = uniform([tokens, SHAPE[1]], 3).into_data();
        assert_close(
            "linear",
            &values(kernels.linear(on_device(input.clone()), &large, None)),
            &values(expected(input)),
            HALF,
        );
    }
    let last = kernels.look_up(&large, &[0, SHAPE[0] as u32 - 1]).unwrap();
    assert_close(
        "rows",
        &values(last),
        &values(period.select(0, Tensor::from_data([0, (SHAPE[0] - 1) % 67], &Default::default()))),
        HALF,
    );

    let (input, down) =
        (uniform([1, SHAPE[1]], 4).into_data(), (uniform([8, SHAPE[0] / 2], 5) / 64.0).into_data());
    let block =
        FeedForward::gated(large, Activation::Silu, kernels.load_linear(down.clone(), None));
    let found = kernels.feed_forward(
        on_device(input.clone()),
        &block,
        on_device(TensorData::zeros::<f32, _>([1, 8])),
    );
    let expected = plain.linear(
        plain.gate(expected(input), Activation::Silu),
        &plain.load_linear(down, None),
        None,
    );
    assert_close("a gated block", &values(found), &values(expected), HALF);
}

macro_rules! on {
    ($name:ident, $open:ident, $cases:literal) => {
        mod $name {
            use tensor_backend::gpu::$open;

            use super::*;

            #[test]
            fn f32_equals_the_plain_kernels() {
                let (_turn, gpu) = (take_turn(), $open(0, Precision::F32).unwrap());
                equals_the_plain_kernels(&gpu, EXACT, $cases);
                looks_rows_up(&gpu, 0.0);
                draws_the_same_tokens(&gpu);
            }

            #[test]
            fn half_precision_stays_near() {
                let (_turn, gpu) = (take_turn(), $open(0, Precision::Bf16).unwrap());
                equals_the_plain_kernels(&gpu, HALF, $cases);
                attends_at_real_widths(&gpu);
                splits_a_large_weight(&gpu);
                if stringify!($name) == "wgpu" && gpu.has_tensor_cores() {
                    kernel_testing::traffic::assert_on_tensor_cores(&[
                        "cubek_matmul",
                        "cubek_attention",
                    ]);
                }
            }

            #[test]
            fn int8_weights_stay_near() {
                let (_turn, gpu) = (take_turn(), $open(0, Precision::Int8).unwrap());
                for tokens in [3, 40] {
                    compare!(&gpu, Shape { tokens, hidden: 150, ..SMALL }, HALF, layers);
                }
                looks_rows_up(&gpu, 0.5 / 127.0);
            }

            #[test]
            #[ignore = "needs a device with tensor cores"]
            fn tensor_cores_are_in_use() {
                let _turn = take_turn();
                assert!($open(0, Precision::Bf16).unwrap().has_tensor_cores());
            }
        }
    };
}

#[cfg(feature = "cuda")]
on!(cuda, on_cuda, 20);
#[cfg(feature = "wgpu")]
on!(wgpu, on_wgpu, 4);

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
        let _turn = take_turn();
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
        for (precision, tolerance) in [(Precision::F32, EXACT), (Precision::Bf16, HALF)] {
            let gpu = Gpu::<WgpuRuntime>::new(device.clone(), precision);
            [3, 40]
                .into_iter()
                .for_each(|tokens| compare_all(&gpu, Shape { tokens, ..SMALL }, tolerance));
        }
        let gpu = Gpu::<WgpuRuntime>::new(device, Precision::Int8);
        compare!(&gpu, Shape { tokens: 3, ..SMALL }, HALF, layers);
        draws_the_same_tokens(&gpu);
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
