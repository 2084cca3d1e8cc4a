//! What a NIC reports by asynchronous events, when no request of the proxy's is there to fail.

use rdma_mummy_sys::ibv_event_type::*;
use rocshmem_net::Error;
use rstest::rstest;

use crate::assert_says;
use crate::double::{on_double, raise_event};
use crate::job::{Job, Open, Options, heap, put};

/// The newest queue pair is that of PE 1 to itself.
fn two_pes(open: Open) -> Job {
    let options = Options {
        open,
        ..Options::default()
    };
    Job::new(2, options)
}

#[rstest]
#[case::verbs(rocshmem_ib::open_verbs)]
#[case::mlx5(rocshmem_ib::open_mlx5)]
fn a_broken_queue_pair_names_its_peer(#[case] open: Open) {
    on_double("mlx5_0", || {
        let mut job = two_pes(open);
        raise_event(IBV_EVENT_QP_FATAL);
        let error = job.failure();
        assert!(matches!(error, Error::Link { pe: 1, .. }), "{error}");
        assert_says(error, &["its queue pair is broken"]);
    });
}

#[rstest]
#[case::verbs(rocshmem_ib::open_verbs)]
#[case::mlx5(rocshmem_ib::open_mlx5)]
fn a_dead_nic_is_named(#[case] open: Open) {
    on_double("mlx5_0", || {
        let mut job = two_pes(open);
        raise_event(IBV_EVENT_DEVICE_FATAL);
        assert_says(job.failure(), &["mlx5_0", "fatal error"]);
    });
}

#[test]
fn a_port_that_comes_back_fails_nothing() {
    on_double("mlx5_0", || {
        let mut job = two_pes(rocshmem_ib::open_verbs);
        raise_event(IBV_EVENT_PORT_ERR);
        job.linger();
        raise_event(IBV_EVENT_PORT_ACTIVE);
        job.post(1, 0, put(heap(0), 1));
        job.quiet().unwrap();
        assert_eq!(job.load(0, heap(0)), 1);
    });
}
