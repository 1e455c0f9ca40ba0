//! Times one implementation. It runs in a process of its own, so that no other's memory is counted or reused.

use std::fs;
use std::time::{Duration, Instant};

use adcot_loss::LossBackend;
use burn::backend::Autodiff;
use caf_attention::CafBackend;
use kernel_bench::{CafInputs, Case, Implementation, LossInputs};

use crate::Figures;

/// The PyTorch script repeats by the same rule.
const REPEAT_FOR: Duration = Duration::from_millis(400);
const MIN_REPEATS: usize = 3;
/// A run this long is timed once: next to it, warming up costs nothing.
const LONG_RUN: Duration = Duration::from_secs(8);

pub(crate) fn measure<B: CafBackend + LossBackend>(
    case: Case,
    implementation: Implementation,
) -> Figures
where
    Autodiff<B>: CafBackend + LossBackend,
{
    match case {
        Case::Caf(case) => {
            let inputs = CafInputs::<B>::new(case);
            let forward = best_time::<B, _, _>(|| (), |()| inputs.forward(implementation));
            let tracked = || inputs.tracked_forward(implementation);
            let backward = best_time::<B, _, _>(tracked, |output| output.backward());
            Figures::from([("caf_forward".into(), forward), ("caf_backward".into(), backward)])
        }
        Case::Loss(case) => {
            let inputs = LossInputs::<B>::new(case);
            // Writing 5 restarts Linux's record of the peak.
            let before = fs::write("/proc/self/clear_refs", "5").ok().and_then(|()| peak_bytes());
            let time = best_time::<B, _, _>(|| (), |()| inputs.step(implementation));
            let mut figures = Figures::from([("loss_time".into(), time)]);
            if let Some((before, peak)) = before.zip(peak_bytes()) {
                let working = (peak - before).saturating_sub(case.gradient_bytes());
                figures.insert("loss_memory".into(), working as f64 / 1e6);
            }
            figures
        }
    }
}

/// The shortest time of `run`, in milliseconds.
fn best_time<B: CafBackend, Input, Output>(
    prepare: impl Fn() -> Input,
    run: impl Fn(Input) -> Output,
) -> f64 {
    let wait = || B::sync(&Default::default()).expect("the device works");
    let time = || {
        let input = prepare();
        wait();
        let start = Instant::now();
        let _output = run(input);
        wait();
        start.elapsed()
    };
    let mut times = vec![time()];
    let start = Instant::now();
    while times[0] < LONG_RUN && (times.len() < MIN_REPEATS || start.elapsed() < REPEAT_FOR) {
        times.push(time());
    }
    times.into_iter().min().unwrap_or_default().as_secs_f64() * 1e3
}

fn peak_bytes() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}
