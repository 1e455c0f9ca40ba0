//! Joins the work of requests that run at the same time, on the thread of one of them.

use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long a batch waits for a request that is between two steps.
const PATIENCE: Duration = Duration::from_millis(2);
/// A batch of this size waits for nobody.
const FULL: usize = 32;

pub(crate) struct Batcher<Input, Output> {
    queue: Mutex<Queue<Input, Output>>,
    changed: Condvar,
}

struct Queue<Input, Output> {
    waiting: Vec<(u64, Input)>,
    /// With no output, the batch panicked.
    done: HashMap<u64, Option<Output>>,
    tickets: u64,
    /// The requests under way.
    members: usize,
    /// Those of them that are computing, for themselves or for a batch. The others wait for these.
    busy: usize,
}

/// Undoes a count when it is dropped.
pub(crate) struct Counted<'a, Input, Output> {
    batcher: &'a Batcher<Input, Output>,
    count: fn(&mut Queue<Input, Output>) -> &mut usize,
}

/// A worker of the pool must never block: the thread that it waits for may need the pool.
pub(crate) fn may_wait() -> bool {
    rayon::current_thread_index().is_none()
}

impl<Input, Output> Batcher<Input, Output> {
    pub(crate) fn new() -> Self {
        let queue =
            Queue { waiting: Vec::new(), done: HashMap::new(), tickets: 0, members: 0, busy: 0 };
        Self { queue: Mutex::new(queue), changed: Condvar::new() }
    }

    /// Counts a request as under way.
    pub(crate) fn join(&self) -> Counted<'_, Input, Output> {
        self.count(|queue| &mut queue.members)
    }

    /// Holds batches back during work that takes every core anyway.
    pub(crate) fn hold(&self) -> Counted<'_, Input, Output> {
        self.count(|queue| &mut queue.busy)
    }

    pub(crate) fn members(&self) -> usize {
        self.lock().members
    }

    /// Gives what `run` makes of `input`. It gets other requests' inputs too, or another request's `run` gets this one.
    pub(crate) fn submit(
        &self,
        input: Input,
        run: impl FnOnce(Vec<Input>) -> Vec<Output>,
    ) -> Output {
        if !may_wait() {
            return run(vec![input]).remove(0);
        }
        let mut queue = self.lock();
        queue.tickets += 1;
        let (ticket, mut deadline) = (queue.tickets, None);
        queue.waiting.push((ticket, input));
        loop {
            if let Some(output) = queue.done.remove(&ticket) {
                return output.expect("a request in the same batch panicked");
            }
            let is_waiting = queue.waiting.iter().any(|&(waiting, _)| waiting == ticket);
            if !is_waiting || (queue.busy > 0 && queue.waiting.len() < FULL) {
                (queue, deadline) =
                    (self.changed.wait(queue).unwrap_or_else(PoisonError::into_inner), None);
                continue;
            }
            let left = deadline
                .get_or_insert_with(|| Instant::now() + PATIENCE)
                .saturating_duration_since(Instant::now());
            if left.is_zero() || queue.waiting.len() >= queue.members.min(FULL) {
                break;
            }
            queue =
                self.changed.wait_timeout(queue, left).unwrap_or_else(PoisonError::into_inner).0;
        }

        let (tickets, inputs): (Vec<u64>, Vec<Input>) = queue.waiting.drain(..).unzip();
        queue.busy += 1;
        drop(queue);
        let _running = Counted { batcher: self, count: |queue| &mut queue.busy };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| run(inputs)));
        let mut queue = self.lock();
        match outcome {
            Ok(outputs) => {
                queue.done.extend(tickets.into_iter().zip(outputs.into_iter().map(Some)))
            }
            Err(cause) => {
                queue.done.extend(
                    tickets.into_iter().filter(|&other| other != ticket).map(|other| (other, None)),
                );
                drop(queue);
                panic::resume_unwind(cause);
            }
        }
        queue.done.remove(&ticket).flatten().expect("each input has an output")
    }

    fn count(
        &self,
        count: fn(&mut Queue<Input, Output>) -> &mut usize,
    ) -> Counted<'_, Input, Output> {
        *count(&mut self.lock()) += 1;
        Counted { batcher: self, count }
    }

    fn lock(&self) -> MutexGuard<'_, Queue<Input, Output>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<Input, Output> Drop for Counted<'_, Input, Output> {
    fn drop(&mut self) {
        *(self.count)(&mut self.batcher.lock()) -= 1;
        self.batcher.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    /// Four requests submit while batches are held back.
    fn together(run: impl Fn(Vec<u32>) -> Vec<(u32, usize)> + Sync) -> Vec<Option<(u32, usize)>> {
        let (batcher, run) = (&Batcher::new(), &run);
        thread::scope(|scope| {
            let held = batcher.hold();
            let requests: Vec<_> =
                (0..4).map(|input| scope.spawn(move || batcher.submit(input, run))).collect();
            while batcher.lock().waiting.len() < 4 {
                thread::yield_now();
            }
            drop(held);
            requests.into_iter().map(|request| request.join().ok()).collect()
        })
    }

    #[test]
    fn waiting_requests_run_as_one_batch_and_each_gets_its_own_output() {
        let outputs =
            together(|inputs| inputs.iter().map(|input| (input * 10, inputs.len())).collect());
        assert_eq!(outputs, [0, 10, 20, 30].map(|output| Some((output, 4))));
    }

    #[test]
    fn a_panic_leaves_nobody_waiting() {
        assert_eq!(together(|_| panic!("on purpose")), [None; 4]);
    }

    #[test]
    fn an_idle_member_holds_nobody_up() {
        let batcher = Batcher::new();
        let _members = [batcher.join(), batcher.join()];
        assert_eq!(batcher.submit(7, |inputs| inputs), 7);
    }
}
