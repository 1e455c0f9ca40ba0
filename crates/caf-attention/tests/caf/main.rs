//! CAF's kernels on each backend, and the layer and the error messages on the CPU.

mod errors;
mod kernels;
mod layer;

kernel_testing::on_each_backend! {
    random: [equals_the_reference],
    fixed: [equals_pytorch, survives_edge_cases, accumulates_half_precision_in_f32]
}
