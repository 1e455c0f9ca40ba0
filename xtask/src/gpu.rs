//! Everything that builds with the features `cuda` and `wgpu`. None of it needs a GPU or a CUDA toolkit.

use std::env::consts::ARCH;
use std::path::PathBuf;
use std::process::Command;

use anyhow::ensure;
use serde::Deserialize;
use xshell::{Shell, cmd};

/// Always the same packages and features, since any change rebuilds burn.
const SELECTION: [&str; 8] = [
    "--locked",
    "--package=adcot-loss",
    "--package=caf-attention",
    "--package=kernel-bench",
    "--package=roadvqa",
    "--package=tensor-backend",
    "--package=vlm-train",
    "--features=cuda,wgpu",
];
const TESTS: [&str; 4] = ["--test=caf", "--test=loss", "--test=gpu", "--test=training"];
/// What the bundle's tests and scripts read, at the same places.
const BUNDLED: [&str; 8] = [
    "benches/full_size.py",
    "benches/run_on_gpu.py",
    "benches/peers/peft_train.py",
    "benches/peers/pytorch_kernels.py",
    "benches/peers/transformers_ask.py",
    "crates/vlm-core/tests/fixtures",
    "crates/vlm-train/tests/fixtures",
    "examples/assets/road.png",
];
const MAX_BUNDLE_BYTES: u64 = 50_000_000;

/// Builds everything for both backends, and runs the tests for wgpu, on a software driver if need be.
///
/// Clippy does the compiling, since a pass of its own would go over all of burn a second time.
pub(crate) fn check(shell: &Shell) -> anyhow::Result<()> {
    let _lints = [("RUSTC_WORKSPACE_WRAPPER", "clippy-driver"), ("CLIPPY_ARGS", "-Dwarnings")]
        .map(|(name, value)| shell.push_env(name, value));
    let executables = build_executables(shell, "gpu-check")?;
    let mut flags = vec!["wgpu::", "a_toolkit_without"];
    let driver = software_tensor_cores(shell)?;
    match driver {
        Some(_) => flags.push("--include-ignored"),
        None => eprintln!(
            "warning: without micromamba, tensor cores are tested only if the default adapter has them"
        ),
    }
    if shell.var_os("ROADVQA_TEST_DATA").is_none() {
        flags.push("--skip=the_detector");
    }

    // A software driver spends its time compiling, on one thread, so the programs run side by side.
    let start = |(name, executable): &(String, PathBuf)| {
        let mut command = Command::new(executable);
        command.args(&flags).current_dir(shell.current_dir().join("crates/vlm-train"));
        command.envs(driver.iter().map(|driver| ("VK_DRIVER_FILES", driver)));
        command.spawn().map(|child| (name.clone(), child))
    };
    let tests = executables.iter().filter(|(name, _)| name.ends_with("-tests"));
    let mut failed = Vec::new();
    for (name, mut child) in tests.map(start).collect::<Result<Vec<_>, _>>()? {
        failed.extend((!child.wait()?.success()).then_some(name));
    }
    ensure!(failed.is_empty(), "{} failed", failed.join(" and "));
    Ok(())
}

/// The manifest of a software Vulkan driver with cooperative matrices, which Debian's is too old for.
fn software_tensor_cores(shell: &Shell) -> anyhow::Result<Option<PathBuf>> {
    let folder = shell.current_dir().join("target/lavapipe");
    let manifest = folder.join(format!("share/vulkan/icd.d/lvp_icd.{ARCH}.json"));
    if !manifest.exists() && cmd!(shell, "micromamba --version").quiet().read().is_ok() {
        cmd!(shell, "micromamba create --yes --quiet --prefix {folder} --channel conda-forge mesa-lavapipe>=26.2").run()?;
    }
    Ok(manifest.exists().then_some(manifest))
}

/// Packs the tests and the benchmark for a machine that has a GPU, but no Rust and no network.
pub(crate) fn bundle(shell: &Shell, profile: &str) -> anyhow::Result<()> {
    let folder = PathBuf::from("target/gpu-bundle");
    shell.remove_path(&folder)?;
    shell.create_dir(&folder)?;
    for (name, executable) in build_executables(shell, profile)? {
        let stripped = folder.join(name);
        cmd!(shell, "strip -o {stripped} {executable}").run()?;
    }
    cmd!(shell, "cp --recursive --parents {BUNDLED...} {folder}").run()?;

    let archive = shell.current_dir().join("target/gpu-bundle.tar.xz");
    // The programs share most of their code, which only a long window finds. zstd leaves them at 71 MB.
    let compress = "--use-compress-program=xz --x86 --lzma2=preset=6,dict=192MiB";
    cmd!(
        shell,
        "tar --create --sort=name {compress} --file {archive} --directory target gpu-bundle"
    )
    .run()?;
    let bytes = archive.metadata()?.len();
    println!("{}: {:.1} MB", archive.display(), bytes as f64 / 1e6);
    ensure!(bytes <= MAX_BUNDLE_BYTES, "the bundle is over {} MB", MAX_BUNDLE_BYTES / 1_000_000);
    Ok(())
}

/// Each executable's name in the bundle, and where cargo put it.
fn build_executables(shell: &Shell, profile: &str) -> anyhow::Result<Vec<(String, PathBuf)>> {
    #[derive(Deserialize)]
    struct Artifact {
        target: Target,
        executable: PathBuf,
    }
    #[derive(Deserialize)]
    struct Target {
        name: String,
        kind: Vec<String>,
    }

    let targets = ["--bin=kernel-bench", "--bin=roadvqa"];
    let messages = cmd!(
        shell,
        "cargo build --profile {profile} {SELECTION...} {TESTS...} {targets...} --message-format json-render-diagnostics"
    )
    .read()?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let named = artifacts.map(|Artifact { target, executable }| {
        let suffix = if target.kind == ["test"] { "-tests" } else { "" };
        (target.name + suffix, executable)
    });
    Ok(named.collect())
}
