//! The same checks where the heap is in host memory, or where service threads do the atomics.

use rocshmem::settings::names;
use rstest::rstest;

use crate::harness::{Checked, Job, Pe};
use crate::{atomics, barriers, copies, elements, locks, messages, ordering, waits};

/// Everything that goes through the job's agent.
pub fn check_atomics_signals_and_locks(pe: &Pe) -> Checked {
    atomics::check_all(pe)?;
    ordering::kernels_see_the_data_behind_a_flag(pe, &ordering::SIGNALS, pe.rounds(4, 20))?;
    ordering::a_signal_counts_every_sender(pe)?;
    locks::holders_exclude_each_other(pe, pe.rounds(4, 8))?;
    locks::try_lock_takes_only_a_free_lock(pe)
}

#[rstest]
#[case::on_a_device_heap(Job::on([1, 3]), "device")]
#[case::on_a_host_heap(Job::exactly(2), "host")]
fn service_threads(#[case] job: Job, #[case] heap_kind: &str) {
    let job = job.env(names::ATOMICS, "service");
    job.env(names::HEAP_KIND, heap_kind).run(|pe| {
        let transports = pe.transports();
        // A NIC's atomics are not atomic against a thread's, so it leaves no choice.
        assert!(
            transports.contains("service-thread atomics") || transports.contains("NIC atomics")
        );
        check_atomics_signals_and_locks(pe)
    });
}

fn the_host_stores_through_ptr(pe: &Pe) -> Checked {
    let word = pe.alloc_zeroed::<u64>(1)?;
    if let Some(remote) = pe.ptr(&word, pe.next)? {
        // SAFETY: a host heap is mapped there, and nobody else touches the word before the barrier.
        unsafe { remote.write_volatile(pe.me as u64 + 1) };
    }
    pe.barrier_all()?;
    let stored = if pe.maps(pe.previous) {
        pe.previous + 1
    } else {
        0
    };
    assert_eq!(pe.g(&word, pe.me)?, stored as u64);
    Ok(())
}

#[test]
fn a_host_heap() {
    Job::exactly(3).env(names::HEAP_KIND, "host").run(|pe| {
        assert!(pe.transports().contains("host heap"));
        the_host_stores_through_ptr(pe)?;
        copies::large_sizes_in_blocks_of_any_shape(pe)?;
        copies::large_sizes_from_host_and_stream(pe)?;
        elements::strided_transfers(pe)?;
        elements::single_values_of_every_width(pe)?;
        elements::kernels_store_through_ptr(pe)?;
        check_atomics_signals_and_locks(pe)?;
        ordering::kernels_see_the_data_behind_a_flag(pe, &ordering::FENCES, pe.rounds(4, 200))?;
        ordering::hosts_and_streams_see_the_data_behind_a_flag(pe)?;
        waits::every_form_gives_the_models_answer(pe)?;
        waits::waits_last_until_their_condition_holds(pe)?;
        barriers::nobody_leaves_before_all_have_entered(pe, pe.rounds(10, 200))?;
        messages::every_size_arrives(pe)
    });
}
