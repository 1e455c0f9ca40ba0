//! Launches the kernels that run before and after the products.

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use tensor_backend::gpu::{Matrices, optional};

use super::kernels::{self, COLUMNS};
use crate::Kernel;
use crate::backend::Keys;

/// Keys and values in f32, less their means, with zeros for padding.
pub(super) struct CentredKeys<R: CubeRuntime> {
    /// s·K
    pub(super) scaled_key: Matrices<R>,
    /// V
    pub(super) value: Matrices<R>,
    pub(super) mean_value: Matrices<R>,
    inputs: Keys<Matrices<R>>,
    /// N, but at least 1: `[batch, heads, 1, 1]`
    counts: Matrices<R>,
}

impl<R: CubeRuntime> CentredKeys<R> {
    pub(super) fn new(inputs: Keys<Matrices<R>>) -> Self {
        let mean_value = allocate_row(&inputs.value);
        Self::with_mean_in(inputs, mean_value)
    }

    pub(super) fn with_mean_in(inputs: Keys<Matrices<R>>, mean_value: Matrices<R>) -> Self {
        let [batch, heads, _, width] = inputs.key.shape();
        let counts = inputs.key.allocate([batch, heads, 1, 1], DType::F32);
        let centre = |rows: &Matrices<R>, mean: &Matrices<R>, kernel, scale, per_key| {
            let (client, dtype) = (rows.client(), rows.dtype().into());
            let (count, dim) = rows.cubes(column_groups(rows));
            let (valid, counts) = (&inputs.valid, &counts);
            kernels::mean_of_rows::launch::<R>(
                client,
                count,
                dim,
                rows.arg(),
                valid.arg(),
                mean.arg(),
                counts.arg(),
                kernel,
                dtype,
            );
            let out = rows.allocate(rows.shape(), DType::F32);
            let (count, dim) = out.unit_per_element();
            kernels::centre::launch::<R>(
                client,
                count,
                dim,
                rows.arg(),
                valid.arg(),
                mean.arg(),
                counts.arg(),
                out.arg(),
                scale,
                per_key,
                kernel,
                dtype,
            );
            out
        };

        let (kernel, scale) = (inputs.options.kernel, inputs.options.scale);
        let mean_key = allocate_row(&inputs.key);
        let scaled_key =
            centre(&inputs.key, &mean_key, kernel, scale.constant(width), scale.is_per_key());
        let value = centre(&inputs.value, &mean_value, Kernel::Identity, 1.0, false);
        Self { scaled_key, value, mean_value, inputs, counts }
    }

    /// The keys' gradient, from that of s·K.
    pub(super) fn key_gradient(&self, of_scaled_key: &Matrices<R>) -> Matrices<R> {
        let Keys { key, options, .. } = &self.inputs;
        let counts = options.scale.is_per_key().then_some(&self.counts);
        chain(of_scaled_key, key, options.kernel, options.scale.constant(key.shape()[3]), counts)
    }

    /// The values' gradient, from those of V and of the mean value.
    pub(super) fn value_gradient(
        &self,
        of_centred: &Matrices<R>,
        of_mean: &Matrices<R>,
    ) -> Matrices<R> {
        let Keys { value, valid, .. } = &self.inputs;
        let out = value.allocate(value.shape(), value.dtype());
        let (count, dim) = out.unit_per_element();
        kernels::add_share_of_mean::launch::<R>(
            out.client(),
            count,
            dim,
            of_centred.arg(),
            of_mean.arg(),
            valid.arg(),
            self.counts.arg(),
            out.arg(),
            out.dtype().into(),
        );
        out
    }
}

/// φ(query)
pub(super) fn activate<R: CubeRuntime>(query: &Matrices<R>, kernel: Kernel) -> Matrices<R> {
    if kernel == Kernel::Identity {
        return query.clone();
    }
    let out = query.allocate(query.shape(), DType::F32);
    let ((count, dim), dtype) = (out.unit_per_element(), query.dtype().into());
    kernels::activate::launch::<R>(out.client(), count, dim, query.arg(), out.arg(), kernel, dtype);
    out
}

/// The queries' gradient, from that of φ(query).
pub(super) fn query_gradient<R: CubeRuntime>(
    of_activated: &Matrices<R>,
    query: &Matrices<R>,
    kernel: Kernel,
) -> Matrices<R> {
    chain(of_activated, query, kernel, 1.0, None)
}

/// Writes the sum of each matrix's rows to `out`.
pub(super) fn sum_rows<R: CubeRuntime>(rows: &Matrices<R>, out: &Matrices<R>) {
    let ((count, dim), dtype) = (rows.cubes(column_groups(rows)), rows.dtype().into());
    kernels::sum_of_rows::launch::<R>(out.client(), count, dim, rows.arg(), out.arg(), dtype);
}

/// The gradient of `input`, from that of `scale / counts · φ(input)`.
fn chain<R: CubeRuntime>(
    gradient: &Matrices<R>,
    input: &Matrices<R>,
    kernel: Kernel,
    scale: f32,
    counts: Option<&Matrices<R>>,
) -> Matrices<R> {
    if kernel == Kernel::Identity && scale == 1.0 && counts.is_none() && input.dtype() == DType::F32
    {
        return gradient.clone();
    }
    let out = input.allocate(input.shape(), input.dtype());
    let (count, dim) = out.unit_per_element();
    kernels::chain::launch::<R>(
        out.client(),
        count,
        dim,
        gradient.arg(),
        input.arg(),
        optional(counts),
        out.arg(),
        scale,
        kernel,
        out.dtype().into(),
    );
    out
}

fn allocate_row<R: CubeRuntime>(rows: &Matrices<R>) -> Matrices<R> {
    let [batch, heads, _, width] = rows.shape();
    rows.allocate([batch, heads, 1, width], DType::F32)
}

fn column_groups<R: CubeRuntime>(rows: &Matrices<R>) -> usize {
    let [batch, heads, _, width] = rows.shape();
    batch * heads * width.div_ceil(COLUMNS)
}
