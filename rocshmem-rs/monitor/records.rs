//! Reads the records in which kernels report a fault or a long wait.
//!
//! A kernel fills a record whose `problem` is none, and then releases the problem. The host
//! acquires it, copies the record, and may then clear the problem to make room for the next.

use std::sync::atomic::{AtomicU32, Ordering};

use rocshmem_abi::{Problem, Report};
use rocshmem_device::cpu::read_released;

/// The report, once it is complete.
///
/// # Safety
/// It is mapped, and written only as `publish` in the device library does.
pub(super) unsafe fn read(report: *mut Report) -> Option<Report> {
    // SAFETY: the caller vouches for the mapping. Acquire pairs with the release of `problem`, after which the
    // report stays as it is until it is taken.
    unsafe {
        let problem = AtomicU32::from_ptr(&raw mut (*report).problem).load(Ordering::Acquire);
        (problem != Problem::None as u32).then(|| read_released(report))
    }
}

/// The same, and makes room for the next.
///
/// # Safety
/// As for [`read`], and no other thread takes it meanwhile.
pub(super) unsafe fn take(report: *mut Report) -> Option<Report> {
    // SAFETY: the record is mapped, and no other thread clears it.
    unsafe {
        let taken = read(report)?;
        // Release: a kernel that finds the room writes after that read. The full ordering is for
        // the caller's look at the abort flag: a wait that found no room had seen it raised.
        AtomicU32::from_ptr(&raw mut (*report).problem)
            .store(Problem::None as u32, Ordering::SeqCst);
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    /// The other thread plays the kernel.
    #[test]
    fn each_report_is_taken_once_and_whole() {
        const REPORTS: u64 = 500;
        let mut record = Report::default();
        let address = &raw mut record as usize;
        let record = || address as *mut Report;
        // SAFETY: the record outlives both threads, and is this one's while it has no problem.
        let publish = |number| unsafe {
            let problem = AtomicU32::from_ptr(&raw mut (*record()).problem);
            while problem.load(Ordering::Acquire) != Problem::None as u32 {
                thread::yield_now();
            }
            (*record()).observed = number;
            problem.store(Problem::Stalled as u32, Ordering::Release);
        };
        let mut taken = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| (0..REPORTS).for_each(publish));
            while taken.len() < REPORTS as usize {
                // SAFETY: the record outlives both threads, and only this one takes.
                let report = unsafe { take(record()) };
                report.map_or_else(thread::yield_now, |report| taken.push(report.observed));
            }
        });
        assert!(taken.into_iter().eq(0..REPORTS));
    }
}
