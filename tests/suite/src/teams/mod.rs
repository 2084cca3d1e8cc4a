//! Making, using and destroying teams.

mod refusals;
mod slots;
mod splits;

use std::thread;

use rocshmem::{Image, include_image};

use crate::collectives::stage::Stage;
use crate::harness::{Checked, Job, kernels_overlap};

pub const IMAGE: Image = include_image!("teams");

const STAGE_BYTES: usize = 1 << 20;
/// Elements that go in packets, and elements that go directly.
const COUNTS: [usize; 2] = [3, 4200];

/// Runs `work` on each input at once.
pub fn in_threads<T: Send>(
    inputs: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Checked + Sync,
) -> Checked {
    thread::scope(|scope| {
        let threads = inputs.into_iter().map(|input| scope.spawn(|| work(input)));
        let mut threads = Vec::from_iter(threads).into_iter();
        threads.try_for_each(|thread| thread.join().expect("a thread's checks hold"))
    })
}

#[test]
fn splits_slots_threads_and_bad_input() {
    Job::on([1, 2, 3, 4, 7, 8]).run(|pe| {
        let stage = Stage::new(pe, STAGE_BYTES)?;
        refusals::the_job_goes_on(pe, &stage)?;
        splits::every_split_matches_a_list(pe, &stage)?;
        if kernels_overlap() {
            slots::threads_split_and_use_teams_at_once(pe)?;
        }
        // It finds any slot that the others have leaked.
        slots::the_pool_runs_dry_and_fills_again(pe, &stage)
    });
}

#[test]
fn bad_calls_that_only_a_kernel_can_see_fail_the_job() {
    Job::exactly(2).run(refusals::the_job_fails);
}
