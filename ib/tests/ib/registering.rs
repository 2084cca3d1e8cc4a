//! Registering heaps, and what happens when a NIC refuses something.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rocshmem_abi::AtomicOp;
use rocshmem_device::{Handle, Heaps, HostHeaps};
use rstest::rstest;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::assert_says;
use crate::double::{live_objects, on_double, refuse_after};
use crate::gpu::Gpu;
use crate::job::{Job, LARGE, Open, Options, Pe, bounce, get, heap, put, update};

/// Below all that the kernel maps by itself.
const UNMAPPED: u64 = 0x20_0000;

fn on_gpu(gpu: &Arc<Gpu>, has_dmabuf: bool, has_peer_memory: bool) -> Options {
    let exporter = gpu.clone();
    let place_heap = move |(heaps, handle): &(HostHeaps, Handle)| {
        *exporter.dmabuf.lock().unwrap() =
            (handle.fd.as_ref().filter(|_| has_dmabuf)).map(|fd| fd.try_clone().unwrap());
        if has_peer_memory {
            heaps.address(0)
        } else {
            UNMAPPED
        }
    };
    Options {
        device: gpu.clone(),
        place_heap: Some(Arc::new(place_heap)),
        ..Options::default()
    }
}

#[rstest]
#[case::dmabuf(true, false)]
#[case::peer_memory(false, true)]
fn a_gpus_heap_is_reached(#[case] has_dmabuf: bool, #[case] has_peer_memory: bool) {
    on_double("mlx5_0", || {
        let gpu = Arc::default();
        let mut job = Job::new(2, on_gpu(&gpu, has_dmabuf, has_peer_memory));
        job.post(0, 1, put(heap(8), 7));
        job.post_fenced_if(true, 0, 1, update(heap(8), AtomicOp::Add, 4, 1, 0));
        job.post_fenced_if(true, 0, 1, get(heap(8), heap(16)));
        job.quiet().unwrap();
        assert_eq!((job.load(0, bounce(0)), job.load(0, heap(16))), (7, 8));
        assert_eq!(
            gpu.flushes.load(SeqCst),
            1,
            "the atomic message must see the write"
        );
    });
}

#[test]
fn a_gpus_heap_that_cannot_be_registered_has_both_causes_and_the_remedy() {
    on_double("mlx5_0", || {
        let error = Pe::open(0, 1, &on_gpu(&Arc::default(), false, false)).err();
        let phrases = [
            "dmabuf (not supported)",
            "peer memory (ibv_reg_mr: Bad address",
            "load the vendor's module",
            "ROCSHMEM_HEAP_KIND=host",
        ];
        assert_says(error.unwrap(), &phrases);
    });
}

#[rstest]
#[case::verbs(rocshmem_ib::open_verbs, 10)]
#[case::mlx5(rocshmem_ib::open_mlx5, 18)]
fn a_refusal_at_any_step_is_reported_and_leaves_nothing(#[case] open: Open, #[case] steps: i32) {
    on_double("mlx5_0", || {
        let gpu = Arc::new(Gpu::default());
        let device = gpu.clone();
        let options = Options {
            open,
            device,
            ..Options::default()
        };
        for step in 0..steps {
            refuse_after(step);
            let error = Pe::open(0, 2, &options).err().expect("a refusal");
            assert_says(error, &["Cannot allocate memory"]);
            assert_eq!((live_objects(), gpu.mapped.lock().unwrap().len()), (0, 0));
        }
        refuse_after(steps);
        Pe::open(0, 2, &options).expect("no further step");
    });
}

#[test]
#[ignore = "needs an RDMA NIC"]
fn real_nic_names_the_limit_on_locked_memory() {
    // Capabilities belong to the thread, so other tests that run as root are not limited.
    let mut own = capabilities(None).unwrap();
    own.effective -= CapabilitySet::IPC_LOCK;
    set_capabilities(None, own).unwrap();
    let earlier = getrlimit(Resource::Memlock);
    let current = Some(1 << 20);
    setrlimit(Resource::Memlock, Rlimit { current, ..earlier }).unwrap();
    let heap_bytes = LARGE;
    let error = Pe::open(
        0,
        1,
        &Options {
            heap_bytes,
            ..Options::default()
        },
    )
    .err();
    setrlimit(Resource::Memlock, earlier).unwrap();
    let phrases = [
        "registering 9437184 bytes",
        "only 1048576 bytes",
        "ulimit -l",
    ];
    assert_says(error.unwrap(), &phrases);
}
