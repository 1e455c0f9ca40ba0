//! Project chores: tests, lints, benchmarks and reference values.

mod bench;
mod checks;
mod cross;
mod gpu;
mod install;
mod invariants;
mod llama_cpp;
mod programs;
mod python;
mod quality;
mod reference;
mod templates;

use std::path::Path;

use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Install the programs that the tests need, and run them; with ROADVQA_TEST_DATA set, also those on real models and data
    Test {
        /// Leave out the tests on SmolVLM's published weights, where the hub does not serve them
        #[arg(long)]
        without_smolvlm: bool,
        /// Leave out the tests on real models that take minutes, or run only those
        #[arg(long, value_enum)]
        slow: Option<checks::Slow>,
    },
    /// Check formatting, clippy, rustdoc, the Python scripts and the architecture's invariants
    Lint,
    /// Lint and build the CUDA and wgpu kernels, and test the wgpu ones; a software driver will do
    GpuCheck,
    /// Pack the GPU tests and benchmarks for a machine that has no Rust and no network
    GpuBundle {
        /// Cargo's profile; gpu-check builds far sooner, and times the host unfairly
        #[arg(long, default_value = "release")]
        profile: String,
    },
    /// Use each library from a project of its own, and install the command, from git and from packages
    Install {
        /// Answer with a tiny model of random weights, where the hub does not serve SmolVLM
        #[arg(long)]
        without_smolvlm: bool,
    },
    /// Test the CPU kernels on an emulated Arm processor
    ArmCheck,
    /// Check that the command compiles for macOS and Windows, with wgpu
    CrossCheck,
    /// Time roadvqa beside the tools that it replaces
    Bench(bench::Args),
    /// Measure how often answers are right; it needs ROADVQA_TEST_DATA
    Quality(quality::Args),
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
        Task::Test { without_smolvlm, slow } => checks::test(&shell, without_smolvlm, slow),
        Task::Lint => checks::lint(&shell),
        Task::GpuCheck => gpu::check(&shell),
        Task::GpuBundle { profile } => gpu::bundle(&shell, &profile),
        Task::Install { without_smolvlm } => install::check(&shell, without_smolvlm),
        Task::ArmCheck => checks::arm(&shell),
        Task::CrossCheck => cross::check(&shell),
        Task::Bench(args) => args.run(&shell),
        Task::Quality(args) => args.run(&shell),
        Task::Reference(args) => args.run(&shell),
    }
}
