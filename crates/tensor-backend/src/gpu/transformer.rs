use std::ops::Range;

use burn::tensor::backend::Backend;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use burn_cubecl::{CubeBackend, CubeRuntime};

use super::attention::{Attention, Cache, Turning, attend_runs};
use super::linear::Linear;
use super::matrices::most_bytes;
use super::product::epilogue::Epilogue;
use super::{Matrices, TensorCores, convolution, rowwise, sampling};
use crate::{
    Activation, Draw, FeedForward, Heads, Kernels, Norm, Precision, Rotation, Rows, Runs, Window,
    from_primitive, into_primitive,
};

/// Without burn's fusion of operations, since these kernels are fused already.
pub(super) type Cube<R> = CubeBackend<R, f32, i32, u32>;

/// The sums of one row in the widest layer that is expected, by which a batch is kept within a buffer.
const WIDEST_ROW_BYTES: usize = 96 << 10;

/// [`Kernels`] for CUDA and wgpu.
///
/// Unless f32 is asked for, weights, caches and the activations within a block are in half precision, and products and
/// attention of many rows run on tensor cores. Nothing is tuned at run time, and no kernel is compiled for a
/// particular number of tokens.
#[derive(Clone, Debug)]
pub struct Gpu<R: CubeRuntime> {
    pub(super) device: R::Device,
    pub(super) dtype: DType,
    pub(super) has_byte_weights: bool,
    pub(super) cores: Option<TensorCores>,
}

impl<R: CubeRuntime> Gpu<R> {
    /// Kernels on a device that you have set up yourself. [`Precision::Int4`] means 8 bits here.
    pub fn new(device: R::Device, precision: Precision) -> Self {
        let client = R::client(&device);
        let is_usable = |&dtype: &DType| {
            precision != Precision::F32 && Cube::<R>::supports_dtype(&device, dtype)
        };
        let halves = [DType::BF16, DType::F16].into_iter().filter(is_usable);
        let dtype = halves
            .min_by_key(|&dtype| TensorCores::of(&client, dtype).is_none())
            .unwrap_or(DType::F32);
        let has_byte_weights = matches!(precision, Precision::Int8 | Precision::Int4);
        Self { cores: TensorCores::of(&client, dtype), device, dtype, has_byte_weights }
    }

    /// The same, with weights as floats, which training needs.
    #[must_use]
    pub fn with_floats(self) -> Self {
        Self { has_byte_weights: false, ..self }
    }

    /// Whether tensor cores are in use.
    pub fn has_tensor_cores(&self) -> bool {
        self.cores.is_some()
    }

    /// The bytes that the device's tensors take now, whoever made them.
    pub fn bytes_in_use(&self) -> u64 {
        R::client(&self.device).memory_usage().map_or(0, |usage| usage.bytes_in_use)
    }

    fn apply(
        &self,
        input: Rows<Self>,
        norm: Option<&Norm<Cube<R>>>,
        layer: &Linear<R>,
        epilogue: Epilogue<R>,
        dtype: DType,
    ) -> Rows<Self> {
        let ([tokens, inputs], outputs) =
            (input.dims(), layer.outputs / if epilogue.is_gated { 2 } else { 1 });
        assert_eq!(inputs, layer.inputs, "the input does not fit the layer");
        let out = Matrices::empty(&self.device, [tokens, outputs], dtype);
        layer.apply(self, &view(input), norm, epilogue, &out);
        rows(out)
    }

    fn block(
        &self,
        input: Rows<Self>,
        norm: Option<&Norm<Cube<R>>>,
        block: &FeedForward<Linear<R>>,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        let epilogue = Epilogue {
            activation: Some(block.activation),
            is_gated: block.gated,
            ..Default::default()
        };
        self.linear_onto(
            self.apply(input, norm, &block.up, epilogue, self.dtype),
            &block.down,
            residual,
        )
    }
}

pub(super) fn view<R: CubeRuntime, const D: usize>(tensor: Tensor<Cube<R>, D>) -> Matrices<R> {
    Matrices::new(into_primitive(tensor))
}

/// A view that a kernel may change, since nothing else holds its tensor.
pub(super) fn owned<R: CubeRuntime>(tensor: Rows<Gpu<R>>) -> Matrices<R> {
    let tensor = into_primitive(tensor);
    if tensor.can_mut() && tensor.is_nonoverlapping() {
        return Matrices::new(tensor);
    }
    let shared = Matrices::new(tensor);
    let copy = rowwise::like(&shared, shared.dtype());
    shared.copy_to(&copy);
    copy
}

pub(super) fn rows<R: CubeRuntime>(matrices: Matrices<R>) -> Rows<Gpu<R>> {
    from_primitive(matrices.into_tensor())
}

impl<R: CubeRuntime> Kernels for Gpu<R> {
    type Backend = Cube<R>;
    type Linear = Linear<R>;
    type Cache = Cache<R>;

    fn device(&self) -> Device<Cube<R>> {
        self.device.clone()
    }

    fn load_linear(&self, weight: TensorData, bias: Option<TensorData>) -> Linear<R> {
        Linear::upload(self, weight, bias)
    }

    fn precision(&self) -> Precision {
        match self.dtype {
            _ if self.has_byte_weights => Precision::Int8,
            DType::F32 => Precision::F32,
            _ => Precision::Bf16,
        }
    }

    fn batch_rows(&self) -> usize {
        most_bytes(&R::client(&self.device)) / WIDEST_ROW_BYTES
    }

    fn has_own_memory(&self) -> bool {
        true
    }

    fn look_up(&self, table: &Linear<R>, wanted: &[u32]) -> Option<Rows<Self>> {
        let out = Matrices::empty(&self.device, [wanted.len(), table.inputs], DType::F32);
        table.look_up(wanted, &out);
        Some(rows(out))
    }

    fn normed_linear(
        &self,
        input: Rows<Self>,
        norm: &Norm<Cube<R>>,
        layer: &Linear<R>,
    ) -> Rows<Self> {
        self.apply(input, Some(norm), layer, Epilogue::default(), self.dtype)
    }

    fn linear(
        &self,
        input: Rows<Self>,
        layer: &Linear<R>,
        activation: Option<Activation>,
    ) -> Rows<Self> {
        self.apply(input, None, layer, Epilogue { activation, ..Default::default() }, DType::F32)
    }

    fn linear_onto(
        &self,
        input: Rows<Self>,
        layer: &Linear<R>,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        self.apply(
            input,
            None,
            layer,
            Epilogue { residual: Some(view(residual)), ..Default::default() },
            DType::F32,
        )
    }

    fn convolve(
        &self,
        input: Rows<Self>,
        window: Window,
        layer: &Linear<R>,
        residual: Option<Rows<Self>>,
        activation: Option<Activation>,
    ) -> Rows<Self> {
        let epilogue = Epilogue { residual: residual.map(view), activation, ..Default::default() };
        rows(convolution::convolve(self, &view(input), window, layer, &epilogue))
    }

    fn max_pool(&self, input: Rows<Self>, window: Window) -> Rows<Self> {
        rows(convolution::max_pool(&view(input), window))
    }

    fn feed_forward(
        &self,
        input: Rows<Self>,
        block: &FeedForward<Linear<R>>,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        self.block(input, None, block, residual)
    }

    fn normed_feed_forward(
        &self,
        input: Rows<Self>,
        norm: &Norm<Cube<R>>,
        block: &FeedForward<Linear<R>>,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        self.block(input, Some(norm), block, residual)
    }

    fn gate(&self, both: Rows<Self>, activation: Activation) -> Rows<Self> {
        let [tokens, columns] = both.dims();
        let out = Matrices::empty(&self.device, [tokens, columns / 2], DType::F32);
        Epilogue { activation: Some(activation), is_gated: true, ..Default::default() }.apply(
            &view(both),
            &[],
            &out,
        );
        rows(out)
    }

    fn norm(&self, input: Rows<Self>, norm: &Norm<Cube<R>>) -> Rows<Self> {
        let dtype = input.dtype();
        rows(rowwise::norm(&view(input), norm, dtype))
    }

    fn rotation(&self, positions: &[u32], frequencies: &Rows<Self>) -> Rotation<Cube<R>> {
        let [cos, sin] = rowwise::rotation(positions, &view(frequencies.clone())).map(rows);
        Rotation { cos, sin }
    }

    fn rotate(&self, qkv: Rows<Self>, heads: Heads, rotation: &Rotation<Cube<R>>) -> Rows<Self> {
        rows(rowwise::rotate(&view(qkv), heads, rotation))
    }

    fn attend(
        &self,
        qkv: Rows<Self>,
        heads: Heads,
        lengths: &[usize],
        bias: Option<&Tensor<Cube<R>, 3>>,
    ) -> Rows<Self> {
        rows(
            Attention::of(&view(qkv), heads, false, bias.cloned().map(view).as_ref())
                .within(lengths, self.cores),
        )
    }

    fn attend_across(&self, parts: [Rows<Self>; 3], width: usize) -> Rows<Self> {
        rows(Attention::across(parts.map(view), width, self.cores))
    }

    fn cache(&self, heads: Heads, capacity: usize) -> Cache<R> {
        Cache::new(&self.device, self.dtype, heads, capacity)
    }

    fn attend_causal(&self, qkv: Rows<Self>, cache: &mut Cache<R>) -> Rows<Self> {
        let (lengths, turning) =
            ([qkv.dims()[0]], Turning { norms: None, epsilon: 0.0, rotation: None });
        rows(attend_runs(&view(qkv), &lengths, &turning, &mut [cache], self.cores))
    }

    fn attend_runs(
        &self,
        qkv: Rows<Self>,
        runs: Runs<Cube<R>>,
        caches: &mut [&mut Cache<R>],
    ) -> Rows<Self> {
        let turning = Turning {
            norms: runs.qk_norm.map(|norms| norms.each_ref().map(|norm| view(norm.weight.clone()))),
            epsilon: runs.qk_norm.map_or(0.0, |[norm, _]| norm.epsilon),
            rotation: Some(
                [&runs.rotation.cos, &runs.rotation.sin].map(|table| view(table.clone())),
            ),
        };
        rows(attend_runs(&view(qkv), runs.lengths, &turning, caches, self.cores))
    }

    fn copy_cache(&self, cache: &Cache<R>, length: usize, capacity: usize) -> Cache<R> {
        cache.copy(length, capacity)
    }

    fn truncate(&self, cache: &mut Cache<R>, length: usize) {
        cache.length = cache.length.min(length);
    }

    fn penalise(
        &self,
        logits: Rows<Self>,
        wanted: Range<usize>,
        factors: &mut Rows<Self>,
        seen: (u32, f32),
    ) -> Rows<Self> {
        let logits = owned(logits);
        factors.inplace(|factors| rows(owned(factors)));
        sampling::penalise(&logits.rows(wanted), &view(factors.clone()), seen);
        rows(logits)
    }

    fn draw(&self, logits: Rows<Self>, draws: &[Draw]) -> Vec<u32> {
        let tokens = sampling::draw(&view(logits), draws).into_tensor();
        Tensor::<Cube<R>, 1, Int>::from_primitive(tokens).into_data().iter().collect()
    }
}
