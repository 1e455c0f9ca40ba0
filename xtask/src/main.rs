//! Project chores: tests, lints, benchmarks and reference values.

mod bench;
mod checks;
mod gpu;
mod llama_cpp;
mod python;
mod reference;

use std::path::Path;

use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Run the tests; with ROADVQA_TEST_DATA set, also those on real models and data
    Test,
    /// Check formatting, clippy, rustdoc, the Python scripts and the architecture's invariants
    Lint,
    /// Lint and build the CUDA and wgpu kernels, and test the wgpu ones; a software driver will do
    GpuCheck,
    /// Pack the GPU tests and benchmarks for a machine that has no Rust and no network
    GpuBundle,
    /// Time roadvqa beside the tools that it replaces
    Bench(bench::Args),
    /// Remake the tests' expected values with the pinned reference tools
    Reference(reference::Args),
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    let shell = Shell::new()?;
    // Commands run in other folders than the user's.
    if let Some(data) = std::env::var_os("ROADVQA_TEST_DATA") {
        shell.set_var("ROADVQA_TEST_DATA", std::path::absolute(data)?);
    }
    shell.change_dir(
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace"),
    );
    match task {
        Task::Test => checks::test(&shell),
        Task::Lint => checks::lint(&shell),
        Task::GpuCheck => gpu::check(&shell),
        Task::GpuBundle => gpu::bundle(&shell),
        Task::Bench(args) => args.run(&shell),
        Task::Reference(args) => args.run(&shell),
    }
}
