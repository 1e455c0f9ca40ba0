use std::num::NonZero;
use std::sync::{Mutex, mpsc};
use std::thread;

/// Runs `work` on each job, on so many threads, and passes the results to `receive` on this one as they come.
///
/// A server answers such requests side by side, and a local model as a batch. An error from `receive` ends it all.
///
/// ```
/// let mut sum = 0;
/// vlm_api::concurrently(1..=3, 2.try_into()?, |job| job * 10, |result| {
///     sum += result;
///     Ok::<_, std::io::Error>(())
/// })?;
/// assert_eq!(sum, 60);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn concurrently<Job, Output: Send, E>(
    jobs: impl Iterator<Item = Job> + Send,
    threads: NonZero<usize>,
    work: impl Fn(Job) -> Output + Sync,
    receive: impl FnMut(Output) -> Result<(), E>,
) -> Result<(), E> {
    let threads = threads.get().min(jobs.size_hint().1.unwrap_or(usize::MAX));
    let jobs = Mutex::new(jobs);
    let next_job = || jobs.lock().ok()?.next();
    thread::scope(|scope| {
        // With no buffer, a worker starts its next job only when its last is being received.
        let (sender, results) = mpsc::sync_channel(0);
        for _ in 0..threads {
            let (sender, next_job, work) = (sender.clone(), &next_job, &work);
            scope.spawn(move || {
                while let Some(job) = next_job()
                    && sender.send(work(job)).is_ok()
                {}
            });
        }
        drop(sender);
        results.into_iter().try_for_each(receive)
    })
}
