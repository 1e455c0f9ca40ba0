//! Times the kernels beside PyTorch and stock burn, and prints a line of JSON for each comparison.
//!
//! `cargo xtask bench kernels` runs it for the CPU, and the GPU bundle for CUDA and wgpu.

mod worker;

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use burn::backend::Flex;
use clap::{Parser, ValueEnum};
use kernel_bench::{Case, Implementation};
use serde_json::json;

/// Milliseconds or megabytes, by measure.
type Figures = BTreeMap<String, f64>;

#[derive(Parser)]
#[command(about)]
struct Arguments {
    #[arg(long, value_enum, default_value = "cpu")]
    device: Device,
    /// Time only the cases whose name holds this text, such as "width=72" or "vocabulary". May be repeated.
    #[arg(long)]
    only: Vec<String>,
    /// The peers to compare with
    #[arg(long, value_enum, value_delimiter = ',', default_value = "pytorch,burn")]
    peers: Vec<Peer>,
    /// A Python that has PyTorch
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// The script that times PyTorch
    #[arg(long, default_value = "benches/peers/pytorch_kernels.py")]
    script: PathBuf,
    /// Time only this implementation, in this process, and print its figures
    #[arg(long, value_enum)]
    worker: Option<Implementation>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Device {
    Cpu,
    #[cfg(feature = "cuda")]
    Cuda,
    #[cfg(feature = "wgpu")]
    Wgpu,
}

#[derive(Clone, Copy, ValueEnum)]
enum Peer {
    Pytorch,
    Burn,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let wanted = |case: &Case| {
        arguments.only.is_empty()
            || arguments.only.iter().any(|text| case.to_string().contains(text))
    };
    let cases: Vec<Case> = Case::all().into_iter().filter(wanted).collect();
    ensure!(!cases.is_empty(), "no case's name holds any of {:?}", arguments.only);

    if let Some(implementation) = arguments.worker {
        for case in cases {
            println!("{}", json!(arguments.device.measure(case, implementation)?));
        }
        return Ok(());
    }
    let hardware = arguments.device.hardware()?;
    for case in cases {
        eprintln!("timing {case} on {hardware}");
        let ours = arguments.run_worker(case, Implementation::Kernels)?;
        for &peer in &arguments.peers {
            let theirs = match peer {
                Peer::Pytorch => arguments.run_pytorch(case),
                Peer::Burn => arguments.run_worker(case, Implementation::Burn),
            };
            match theirs {
                Ok(theirs) => print_comparisons(case, peer, &ours, &theirs),
                Err(error) => eprintln!("{} did not finish {case}: {error:#}", name(peer)),
            }
        }
    }
    Ok(())
}

fn print_comparisons(case: Case, peer: Peer, ours: &Figures, theirs: &Figures) {
    for (measure, ours) in ours {
        let Some(theirs) = theirs.get(measure) else { continue };
        let operations = match (case, measure.as_str()) {
            (Case::Caf(case), "caf_forward") => Some(case.operations()),
            (Case::Caf(case), _) => Some(2.0 * case.operations()),
            (Case::Loss(case), "loss_time") => Some(case.operations()),
            (Case::Loss(_), _) => None,
        };
        let rate = operations.map(|operations| operations / (ours / 1e3));
        let line = json!({
            "measure": measure,
            "case": case.to_string(),
            "peer": name(peer),
            "ours": ours,
            "theirs": theirs,
            "ratio": theirs / ours,
            "unit": if operations.is_some() { "ms" } else { "MB" },
            "gflops": rate.map(|rate| rate / 1e9),
        });
        println!("{line}");
    }
}

impl Arguments {
    fn run_worker(&self, case: Case, implementation: Implementation) -> Result<Figures> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["--device", &name(self.device), "--worker", &name(implementation)]);
        read_figures(command.args(["--only", &case.to_string()]))
    }

    fn run_pytorch(&self, case: Case) -> Result<Figures> {
        let mut command = Command::new(&self.python);
        command.arg(&self.script).arg(json!(case).to_string());
        command.args(["--threads", &rayon::current_num_threads().to_string()]);
        read_figures(
            command.args(["--device", if self.device == Device::Cpu { "cpu" } else { "cuda" }]),
        )
    }
}

fn read_figures(command: &mut Command) -> Result<Figures> {
    let program = command.get_program().display().to_string();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    serde_json::from_slice(&output.stdout).with_context(|| format!("{program} printed no figures"))
}

impl Device {
    fn hardware(self) -> Result<String> {
        Ok(match self {
            Self::Cpu => format!("{} CPU threads", rayon::current_num_threads()),
            #[cfg(feature = "cuda")]
            Self::Cuda => tensor_backend::gpu::find_cuda()?,
            #[cfg(feature = "wgpu")]
            Self::Wgpu => tensor_backend::gpu::find_wgpu()?,
        })
    }

    fn measure(self, case: Case, implementation: Implementation) -> Result<Figures> {
        Ok(match self {
            Self::Cpu => worker::measure::<Flex>(case, implementation, None),
            #[cfg(feature = "cuda")]
            Self::Cuda => {
                let gpu = tensor_backend::gpu::on_cuda(0, Default::default())?;
                worker::measure::<burn::backend::Cuda>(
                    case,
                    implementation,
                    Some(Box::new(move || gpu.bytes_in_use())),
                )
            }
            #[cfg(feature = "wgpu")]
            Self::Wgpu => {
                let gpu = tensor_backend::gpu::on_wgpu(0, Default::default())?;
                worker::measure::<burn::backend::Wgpu>(
                    case,
                    implementation,
                    Some(Box::new(move || gpu.bytes_in_use())),
                )
            }
        })
    }
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}
