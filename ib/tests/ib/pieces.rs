//! Heap pieces and registered buffers, through the proxy's queue pairs and through direct ones.

use std::sync::Arc;

use rdma_mummy_sys::{MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR};
use rocshmem_abi::{AtomicOp, FIRST_BUFFER_REGION, PIECE_ALIGNMENT, REGION_HEAP};
use rocshmem_device::{Heaps, HostHeaps};
use rocshmem_net::{Location, Op};
use rstest::rstest;

use crate::assert_says;
use crate::direct::{Kernel, direct, write_word};
use crate::double::{live_objects, on_double, refuse_after};
use crate::gpu::Gpu;
use crate::job::{Job, Options, bounce, get, heap, put, update};

const STEP: u64 = PIECE_ALIGNMENT as u64;

/// Two PEs with the first of eight steps committed.
fn job(options: Options) -> Job {
    Job::new(
        2,
        Options {
            heap_bytes: STEP as usize,
            reserved_bytes: 8 * STEP as usize,
            ..options
        },
    )
}

fn steps(start: usize, end: usize) -> std::ops::Range<usize> {
    start * STEP as usize..end * STEP as usize
}

fn write(remote: Location, local: Location, bytes: usize) -> Op {
    Op::Write {
        remote,
        local,
        bytes,
    }
}

#[test]
fn the_heap_grows_while_requests_are_in_flight() {
    on_double("mlx5_0", || {
        let mut job = job(Options::default());
        for step in 1..8 {
            for older in 0..step {
                job.post(0, 1, update(heap(older * STEP), AtomicOp::Add, 8, 1, 0));
                job.post(1, 0, update(heap(older * STEP), AtomicOp::Add, 4, 1, 0));
            }
            for pe in &mut job.pes {
                pe.progress().unwrap();
            }
            job.add_piece(steps(step as usize, step as usize + 1))
                .unwrap();
        }
        job.post_fenced_if(true, 0, 1, get(heap(0), heap(7 * STEP + 8)));
        job.quiet().unwrap();
        for (pe, step) in (0..2).flat_map(|pe| (0..8).map(move |step| (pe, step))) {
            assert_eq!(job.load(pe, heap(step * STEP)), 7 - step);
        }
        assert_eq!(job.load(0, heap(7 * STEP + 8)), 7);
    });
}

#[test]
fn a_released_range_is_deregistered_and_can_be_used_again() {
    on_double("mlx5_0", || {
        let mut job = job(Options::default());
        let objects = live_objects();
        for (value, range) in [(1, steps(2, 4)), (2, steps(3, 6)), (3, steps(3, 4))] {
            job.add_piece(range.clone()).unwrap();
            job.post(0, 1, put(heap(3 * STEP), value));
            job.quiet().unwrap();
            assert_eq!(job.load(1, heap(3 * STEP)), value);
            job.remove_piece(range);
            assert_eq!(live_objects(), objects);
        }
    });
}

#[rstest]
#[case::into_a_gap(put(heap(2 * STEP), 1))]
#[case::across_two_pieces(write(heap(STEP - 8), heap(0), 16))]
#[case::from_a_gap(write(heap(0), heap(2 * STEP), 16))]
#[case::from_two_pieces(write(heap(0), heap(STEP - 8), 16))]
#[case::to_the_bounce_region(write(bounce(0), heap(0), 16))]
fn a_request_outside_one_piece_is_an_error(#[case] op: Op) {
    on_double("mlx5_0", || {
        let mut job = job(Options::default());
        job.add_piece(steps(1, 2)).unwrap();
        job.post(0, 1, op);
        assert_says(job.failure(), &["not within one committed piece"]);
    });
}

#[rstest]
#[case::by_the_nic(8, "remote access error")]
#[case::by_the_owners_proxy(4, "outside symmetric memory")]
fn an_atomic_on_a_piece_that_its_owner_has_removed_is_refused(
    #[case] width: usize,
    #[case] cause: &str,
) {
    on_double("mlx5_0", || {
        let mut job = job(Options::default());
        job.add_piece(steps(1, 2)).unwrap();
        job.pes[1].change(|registry| registry.remove_piece(steps(1, 2)));
        job.post(0, 1, update(heap(STEP), AtomicOp::Add, width, 1, 0));
        assert_says(job.failure(), &[cause]);
        assert_eq!(job.load(1, heap(STEP)), 0);
    });
}

#[test]
fn a_piece_that_one_pe_cannot_register_leaves_the_job_usable() {
    on_double("mlx5_0", || {
        let mut job = job(Options::default());
        let objects = live_objects();
        refuse_after(1);
        assert_says(
            job.add_piece(steps(1, 2)).unwrap_err(),
            &["Cannot allocate memory"],
        );
        job.remove_piece(steps(1, 2));
        assert_eq!(live_objects(), objects);
        job.add_piece(steps(1, 2)).unwrap();
        job.post(0, 1, put(heap(STEP), 1));
        job.quiet().unwrap();
        assert_eq!(job.load(1, heap(STEP)), 1);
    });
}

#[rstest]
#[case::on_the_host(false)]
#[case::on_the_gpu(true)]
fn an_unaligned_buffer_is_the_local_side_of_transfers(#[case] on_gpu: bool) {
    on_double("mlx5_0", || {
        let (gpu, (memory, handle)) = (
            Arc::new(Gpu::default()),
            HostHeaps::single(64 << 10).unwrap(),
        );
        let mut job = job(Options {
            device: gpu.clone(),
            ..Options::default()
        });
        let (host, objects) = (memory.address(0) + 3, live_objects());
        // The GPU's address is not mapped on the host, so only a dmabuf can reach it.
        let address = if on_gpu { 0x20_0003 } else { host };
        let register = |job: &mut Job| {
            *gpu.dmabuf.lock().unwrap() = handle.fd.as_ref().map(|fd| fd.try_clone().unwrap());
            // SAFETY: the memory outlives the job.
            job.pes[0].change(|it| unsafe {
                it.register_buffer((!on_gpu).then_some(host), address, 9000)
            })
        };
        refuse_after(0);
        assert_says(register(&mut job).unwrap_err(), &["Cannot allocate memory"]);
        register(&mut job).unwrap();

        let local = Location {
            region: FIRST_BUFFER_REGION,
            offset: 8992,
        };
        job.store(1, heap(0), 7);
        job.post(0, 1, get(heap(0), local));
        job.post_fenced_if(true, 0, 1, write(heap(8), local, 8));
        job.quiet().unwrap();
        // SAFETY: those are the buffer's last bytes, and their transfers are complete.
        assert_eq!(unsafe { ((host + 8992) as *const u64).read_unaligned() }, 7);
        assert_eq!(job.load(1, heap(8)), 7);
        assert!(
            job.memory(0)
                .read(bounce(0), 64 << 10)
                .iter()
                .all(|&byte| byte == 0)
        );
        job.pes[0]
            .change(|it| it.unregister_buffer(address))
            .unwrap();
        assert_eq!(live_objects(), objects);
    });
}

#[test]
fn direct_queues_take_each_pieces_keys_and_no_stale_ones() {
    on_double("mlx5_0", || {
        let mut job = job(direct(&Arc::default(), 6, 4));
        let kernel = Kernel::of(&job.pes[0]);
        let mut queues = kernel.queues.iter().filter(|queue| queue.peer == 1);
        let queue = *queues.clone().next().unwrap();
        let mut write = |from, to| write_word(queues.next().unwrap(), from, to);
        let (local, remote) = (
            |at| kernel.local(REGION_HEAP, at),
            |at| kernel.remote(&queue, at),
        );
        job.add_piece(steps(1, 3)).unwrap();
        job.store(0, heap(2 * STEP), 7);
        assert_eq!(write(local(2 * STEP), remote(STEP)), 0);
        assert_eq!(job.load(1, heap(STEP)), 7);
        assert_eq!(
            write(local(0), remote(STEP - 4)),
            MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
            "two pieces"
        );

        let stale = (local(2 * STEP), remote(2 * STEP));
        job.remove_piece(steps(1, 3));
        job.add_piece(steps(2, 4)).unwrap();
        assert_eq!(
            write(local(0), remote(STEP)),
            MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
            "a gap"
        );
        assert_eq!(
            write(local(0), stale.1),
            MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR
        );
        assert_eq!(write(stale.0, remote(0)), MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
        assert_eq!(write(local(2 * STEP), remote(3 * STEP)), 0);
        assert_eq!(job.load(1, heap(3 * STEP)), 7);
    });
}

#[test]
fn direct_queues_take_a_buffers_lkey_while_it_is_registered() {
    on_double("mlx5_0", || {
        let words = [5_u64, 6];
        let (mut job, address) = (job(direct(&Arc::default(), 1, 4)), words.as_ptr() as u64);
        // SAFETY: the words outlive the job, and the NIC only reads them.
        job.pes[0]
            .change(|it| unsafe { it.register_buffer(Some(address), 0x1000, 16) })
            .unwrap();
        let kernel = Kernel::of(&job.pes[0]);
        let (source, queues) = (kernel.local(FIRST_BUFFER_REGION, 8), &kernel.queues);
        assert_eq!(
            write_word(&queues[1], source, kernel.remote(&queues[1], 0)),
            0
        );
        assert_eq!(job.load(1, heap(0)), 6);
        job.pes[0]
            .change(|it| it.unregister_buffer(0x1000))
            .unwrap();
        let syndrome = write_word(&queues[0], source, kernel.remote(&queues[0], 0));
        assert_eq!(syndrome, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
    });
}
