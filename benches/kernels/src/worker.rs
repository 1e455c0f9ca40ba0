//! Times one implementation. It runs in a process of its own, so that no other's memory is counted or reused.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use adcot_loss::LossBackend;
use burn::backend::Autodiff;
use burn::tensor::DType;
use caf_attention::CafBackend;
use kernel_bench::{CafInputs, Case, Implementation, LossInputs};

use crate::Figures;

/// The PyTorch script repeats by the same rule.
const REPEAT_FOR: Duration = Duration::from_millis(400);
const MIN_REPEATS: usize = 3;
/// A run this long is timed once: next to it, warming up costs nothing.
const LONG_RUN: Duration = Duration::from_secs(8);

/// Tells the bytes that a GPU's tensors take.
pub(crate) type Gauge = Box<dyn Fn() -> u64 + Sync>;

/// With a `gauge`, the device is a GPU, and the inputs are in half precision.
pub(crate) fn measure<B: CafBackend + LossBackend>(
    case: Case,
    implementation: Implementation,
    gauge: Option<Gauge>,
) -> Figures
where
    Autodiff<B>: CafBackend + LossBackend,
{
    let is_usable =
        |&dtype: &DType| gauge.is_some() && B::supports_dtype(&Default::default(), dtype);
    let dtype = [DType::BF16, DType::F16].into_iter().find(is_usable).unwrap_or(DType::F32);
    match case {
        Case::Caf(case) => {
            let inputs = CafInputs::<B>::new(case, dtype);
            let forward = best_time::<B, _, _>(|| (), |()| inputs.forward(implementation));
            let tracked = || inputs.tracked_forward(implementation);
            let backward = best_time::<B, _, _>(tracked, |output| output.backward());
            Figures::from([("caf_forward".into(), forward), ("caf_backward".into(), backward)])
        }
        Case::Loss(case) => {
            let inputs = LossInputs::<B>::new(case, dtype);
            // Writing 5 restarts Linux's record of the peak.
            let before = fs::write("/proc/self/clear_refs", "5").ok().and_then(|()| peak_bytes());
            let time = best_time::<B, _, _>(|| (), |()| inputs.step(implementation));
            let mut figures = Figures::from([("loss_time".into(), time)]);
            let growth = match gauge {
                Some(gauge) => Some(growth_on_gpu(&gauge, || {
                    let _gradients = inputs.step(implementation);
                    B::sync(&Default::default()).expect("the device works");
                })),
                None => before.zip(peak_bytes()).map(|(before, peak)| peak - before),
            };
            let working =
                growth.map(|bytes| bytes.saturating_sub(case.gradient_elements() * dtype.size()));
            figures.extend(working.map(|bytes| ("loss_memory".into(), bytes as f64 / 1e6)));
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

/// cubecl keeps no record of the peak, so the gauge is read over and over while `work` runs.
fn growth_on_gpu(gauge: &Gauge, work: impl FnOnce()) -> usize {
    let (before, is_done) = (gauge(), AtomicBool::new(false));
    thread::scope(|scope| {
        let watcher =
            scope.spawn(|| iter::repeat_with(gauge).take_while(|_| !is_done.load(Relaxed)).max());
        work();
        is_done.store(true, Relaxed);
        watcher.join().ok().flatten().unwrap_or(before).saturating_sub(before) as usize
    })
}

fn peak_bytes() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}
