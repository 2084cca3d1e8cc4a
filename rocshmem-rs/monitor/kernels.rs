//! Names the program's kernels in a stall report.
//!
//! A wait does not know its kernel. The CPU back end says which are running. For a GPU, these are
//! the last that were launched on streams that have not been synchronized since.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rocshmem_device::RunningKernel;

const REMEMBERED: usize = 8;

#[derive(Clone, PartialEq)]
pub(crate) struct Launched {
    pub name: Arc<str>,
    pub blocks: u64,
    pub resident_blocks: u32,
}

impl From<&RunningKernel> for Launched {
    fn from(running: &RunningKernel) -> Self {
        Self {
            name: running.name.clone(),
            blocks: running.blocks,
            resident_blocks: running.resident_blocks,
        }
    }
}

/// Each with its stream's id and the number of its last call there, oldest first.
#[derive(Default)]
pub(crate) struct Launches(Mutex<VecDeque<(u64, u64, Launched)>>);

impl Launches {
    pub fn note(&self, stream: u64, call: u64, kernel: Launched) {
        let mut launches = self.0.lock();
        launches.retain(|other| (other.0, &other.2) != (stream, &kernel));
        if launches.len() == REMEMBERED {
            launches.pop_front();
        }
        launches.push_back((stream, call, kernel));
    }

    /// The stream has finished so many calls.
    pub fn forget(&self, stream: u64, calls: u64) {
        self.0
            .lock()
            .retain(|other| other.0 != stream || other.1 > calls);
    }

    /// What follows the words for a kernel's wait. `running` is the back end's own account.
    pub(super) fn describe(&self, running: Option<Vec<RunningKernel>>) -> String {
        match running {
            Some(running) => list(running.iter().map(Launched::from), "running"),
            None => list(
                self.0.lock().iter().map(|it| it.2.clone()),
                "launched and not yet awaited",
            ),
        }
    }
}

fn list(kernels: impl Iterator<Item = Launched>, state: &str) -> String {
    let mut distinct = Vec::new();
    for kernel in kernels {
        if !distinct.contains(&kernel) {
            distinct.push(kernel);
        }
    }
    if distinct.is_empty() {
        return String::new();
    }
    let names = distinct
        .iter()
        .map(|kernel| format!("kernel `{}`{}", kernel.name, excess(kernel)));
    format!(", with {} {state}", Vec::from_iter(names).join(" and "))
}

fn excess(kernel: &Launched) -> String {
    let (blocks, resident) = (kernel.blocks, kernel.resident_blocks);
    if blocks <= resident.into() {
        return String::new();
    }
    format!(
        " (only {resident} of its {blocks} blocks are resident, and the others start when those end)"
    )
}

/// The words for a thread that makes no progress outside the library's waits.
pub(super) fn own_loop(running: &RunningKernel) -> String {
    let [block, thread] = [running.block, running.thread].map(|at| (at.x, at.y, at.z));
    let (name, excess) = (&running.name, excess(&running.into()));
    format!(
        "thread {thread:?} of block {block:?} to leave a loop of its own in kernel `{name}`{excess}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpus_kernels_are_named_until_their_stream_has_finished_them() {
        let launches = Launches::default();
        let kernel = |name: &str, blocks| Launched {
            name: name.into(),
            blocks,
            resident_blocks: 4,
        };
        launches.note(1, 1, kernel("early", 4));
        launches.note(2, 1, kernel("small", 4));
        for call in 2..100 {
            launches.note(1, call, kernel("large", 5));
        }
        launches.forget(1, 98);
        assert_eq!(
            launches.describe(None),
            ", with kernel `small` and kernel `large` (only 4 of its 5 blocks are resident, and the \
             others start when those end) launched and not yet awaited"
        );
        launches.forget(1, 99);
        launches.forget(2, 1);
        assert_eq!(launches.describe(None), "");
    }
}
