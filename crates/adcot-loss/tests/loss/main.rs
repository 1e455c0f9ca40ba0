//! The loss's kernels on each backend, and the weighting and the error messages on the CPU.

mod errors;
mod kernels;
mod weighting;

kernel_testing::on_each_backend! {
    random: [equals_the_reference],
    fixed: [equals_pytorch, survives_edge_cases, accumulates_half_precision_in_f32]
}
