//! A thread beside each core, for work that would hold up the timestamps of its other streams.

use std::cell::Cell;
use std::sync::mpsc;
use std::{io, thread};

use common::Micros;
use tokio::sync::oneshot;

use crate::health::thread_cpu;

type Task = Box<dyn FnOnce() + Send>;

/// Its thread ends when it is dropped.
pub struct Background {
    /// Each turn has at most one task here.
    tasks: mpsc::Sender<Task>,
    cpu: Cell<Micros>,
}

impl Background {
    pub fn start(core: usize) -> io::Result<Self> {
        let (tasks, queue) = mpsc::channel::<Task>();
        let thread = thread::Builder::new().name(format!("background-{core}"));
        thread.spawn(move || queue.into_iter().for_each(|task| task()))?;
        Ok(Self { tasks, cpu: Cell::default() })
    }

    /// Work that nobody waits for any more is skipped.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, result) = oneshot::channel();
        let task = move || _ = (!done.is_closed()).then(|| done.send((work(), thread_cpu())));
        self.tasks.send(Box::new(task)).expect("a panic ends the worker");
        let (result, cpu) = result.await.expect("a panic ends the worker");
        self.cpu.update(|earlier| earlier.max(cpu));
        result
    }

    /// What its thread has used so far.
    pub fn cpu(&self) -> Micros {
        self.cpu.get()
    }
}

/// Asks Linux for the shortest time slice. A thread with a shorter slice takes the CPU from another
/// as soon as it wakes, and gets no more of it in all. Older kernels ignore the request.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no library wraps sched_setattr")]
pub fn wake_promptly() {
    use nix::libc::{SCHED_OTHER, SYS_sched_getattr, SYS_sched_setattr, sched_attr, syscall};
    const SLICE_NS: u64 = 100_000;
    // SAFETY: `sched_attr` is plain integers, and the kernel touches no more than its given size.
    unsafe {
        let mut own: sched_attr = std::mem::zeroed();
        let is_known = syscall(SYS_sched_getattr, 0, &raw mut own, size_of::<sched_attr>(), 0) == 0;
        if is_known && own.sched_policy == SCHED_OTHER as u32 {
            own.sched_runtime = SLICE_NS;
            syscall(SYS_sched_setattr, 0, &raw const own, 0);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn wake_promptly() {}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_caller_goes_on_while_it_works_and_its_cpu_is_counted() {
        let (background, (go, wait)) = (Background::start(0).unwrap(), mpsc::channel());
        let work = background.run(move || {
            while thread_cpu() < Micros::from_millis(2) {}
            wait.recv().unwrap()
        });
        let (answer, ()) = tokio::join!(work, async { go.send(7).unwrap() });
        assert_eq!((answer, background.cpu() >= Micros::from_millis(2)), (7, true));
    }
}
