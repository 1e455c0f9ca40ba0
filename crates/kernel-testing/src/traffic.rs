//! Counts what reaches a GPU, from the logs of wgpu and cubecl, and so apart from the code under test.

use std::sync::{Mutex, MutexGuard, PoisonError};

use log::{Level, LevelFilter, Log, Metadata, Record};

/// What some work asked of wgpu.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// The kernels that ran.
    pub launches: usize,
    /// The writes to the device: one for each launch's arguments, and one for each tensor.
    writes: usize,
    /// The size in bytes of each read from the device.
    pub reads: Vec<usize>,
    /// The names of the kernels that were compiled to SPIR-V.
    pub compiled: Vec<String>,
    /// Why tensor cores refused some work.
    pub refusals: Vec<String>,
}

static SO_FAR: Mutex<Option<Traffic>> = Mutex::new(None);
static EVER_COMPILED: Mutex<Vec<String>> = Mutex::new(Vec::new());
static TURN: Mutex<()> = Mutex::new(());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The log is the whole process's, so all of a program's tests on wgpu take turns.
pub fn take_turn() -> MutexGuard<'static, ()> {
    let _ = log::set_logger(&Counter).map(|()| log::set_max_level(LevelFilter::Trace));
    lock(&TURN)
}

/// The traffic since the last call. Work counts once a result of it has been read.
pub fn take() -> Traffic {
    lock(&SO_FAR).replace(Traffic::default()).unwrap_or_default()
}

/// Panics unless these crates of cubek have compiled kernels, and nothing since the last [`take`] went around them.
#[track_caller]
pub fn assert_on_tensor_cores(crates: &[&str]) {
    assert_eq!(take().refusals, [""; 0]);
    for name in crates {
        assert!(
            lock(&EVER_COMPILED).iter().any(|kernel| kernel.contains(name)),
            "no kernel of {name} ran"
        );
    }
}

impl Traffic {
    /// The tensors that were sent to the device.
    pub fn uploads(&self) -> usize {
        self.writes - self.launches
    }
}

struct Counter;

impl Log for Counter {
    fn enabled(&self, metadata: &Metadata) -> bool {
        ["wgpu_core", "cubecl_wgpu", "tensor_backend"]
            .iter()
            .any(|name| metadata.target().starts_with(name))
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (text, mut so_far) = (record.args().to_string(), lock(&SO_FAR));
        let traffic = so_far.get_or_insert_default();
        if record.level() == Level::Warn && record.target().starts_with("tensor_backend") {
            traffic.refusals.push(text);
        } else if let Some(kernel) = text.strip_prefix("Compiling ") {
            traffic.compiled.push(kernel.to_owned());
            lock(&EVER_COMPILED).push(kernel.to_owned());
        } else if text.starts_with("ComputePass::dispatch") {
            traffic.launches += 1;
        } else if text == "Queue::write_buffer" {
            traffic.writes += 1;
        } else if text.starts_with("CommandEncoder::copy_buffer_to_buffer") {
            // cubecl copies buffers only to read them.
            let size = text
                .rsplit_once("Some(")
                .and_then(|(_, rest)| rest.split(')').next()?.parse().ok());
            traffic.reads.push(size.unwrap_or(usize::MAX));
        }
    }

    fn flush(&self) {}
}
