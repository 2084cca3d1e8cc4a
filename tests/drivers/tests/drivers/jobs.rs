//! Whole worlds on the CUDA back end. No kernel runs, so these use copies alone, and PEs wait for
//! each other outside the world.

use std::cell::Cell;
use std::mem::offset_of;
use std::sync::Mutex;

use rocshmem::ext::{ForeignStreams, Resource, Table};
use rocshmem::{Backend, Builder, Error, Meeting, Settings, Stream, Sym, UniqueId, World};
use rocshmem_abi::{ContextData, State};
use rocshmem_bootstrap::Bootstrap;
use rocshmem_settings::{DeviceChoice, HeapKind};

use crate::double::{call, count, on_pes};
use crate::pe::{MIB, open, read};

struct Reports(Mutex<Vec<String>>);

static REPORTS: Reports = Reports(Mutex::new(Vec::new()));

impl log::Log for Reports {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

/// Runs `body` in a world. PE 0 must report one line with each of `phrases`, and the others none.
fn in_world(machines: &[&str], phrases: &[&str], body: impl FnOnce(&dyn Bootstrap, &World)) {
    in_world_with(Settings::default(), machines, phrases, body);
}

fn in_world_with(
    settings: Settings,
    machines: &[&str],
    phrases: &[&str],
    body: impl FnOnce(&dyn Bootstrap, &World),
) {
    on_pes(machines, |job| {
        log::set_logger(&REPORTS).unwrap();
        log::set_max_level(log::LevelFilter::Info);
        let settings = Settings {
            device: DeviceChoice::Cuda,
            ..settings
        };
        let own = (job.pe() == 0).then(|| UniqueId::new(&settings).unwrap());
        let ids = job.all_gather("ids", own.as_ref().map_or(&[], |id| id.as_bytes()));
        let id = UniqueId::from_bytes(&ids.unwrap()[0]).unwrap();
        let meeting = Meeting::UniqueId {
            id,
            pe: job.pe(),
            n_pes: job.n_pes(),
        };
        let world: World = Builder::new()
            .settings(|own| *own = settings)
            .meeting(meeting)
            .init()
            .unwrap();
        body(job, &world);
        world.finalize().unwrap();
        // SAFETY: it takes a context. Init has made one current for the program.
        unsafe { call("cuCtxSetCurrent", [0, 0]) };

        let (lines, phrases) = (
            REPORTS.0.lock().unwrap(),
            if job.pe() == 0 { phrases } else { &[] },
        );
        let are_said = lines
            .iter()
            .zip(phrases)
            .all(|(line, phrase)| line.contains(phrase));
        assert!(are_said && lines.len() == phrases.len(), "{lines:#?}");
    });
}

/// Each PE writes to the end of every PE's allocation, and must find all PEs' words in its own.
fn exchange_words(job: &dyn Bootstrap, world: &World, words: &Sym<u64>) {
    let (me, n_pes) = (job.pe(), job.n_pes());
    let (first, word_of) = (words.len() - n_pes, |from, to| {
        (words.len() + 100 * from + to) as u64
    });
    for pe in 0..n_pes {
        world
            .put(
                words.slice(first + me..first + me + 1),
                &[word_of(me, pe)],
                pe,
            )
            .unwrap();
    }
    world.quiet().unwrap();
    job.barrier("writing").unwrap();
    let mut found = vec![0; n_pes];
    world.get(&mut found, words.slice(first..), me).unwrap();
    assert_eq!(found, Vec::from_iter((0..n_pes).map(|pe| word_of(pe, me))));
}

fn grow_and_shrink(job: &dyn Bootstrap, world: &World) {
    let small = world.alloc::<u64>(64).unwrap();
    exchange_words(job, world, &small);
    for mib in [200, 3000] {
        let before = count("double_used_bytes");
        let large = world.alloc::<u64>(mib * MIB / 8).unwrap();
        assert!(count("double_used_bytes") >= before + mib * MIB);
        exchange_words(job, world, &large);
        world.free(large).unwrap();
        assert!(count("double_used_bytes") < before + MIB);
    }
}

#[test]
fn four_gpus_with_nvlink_take_a_pe_each_and_grow_their_heaps() {
    in_world(&["gpus=4"; 4], &[], |job, world| {
        assert_eq!(world.device().ordinal, job.pe());
        assert_eq!(world.team_shared().n_pes(), 4);
        grow_and_shrink(job, world);
    });
}

#[test]
fn two_sockets_on_pcie_map_within_each_and_use_tcp_between() {
    let phrases = ["PE 0 cannot reach PE 2", "PE 0 and PE 1 report no atomics"];
    in_world(&["gpus=4 island=2 pcie"; 4], &phrases, |job, world| {
        assert_eq!(world.team_shared().n_pes(), 2);
        grow_and_shrink(job, world);
    });
}

#[test]
fn a_cgroup_for_each_gpu_falls_back_and_names_slurms_flag() {
    let machines = ["gpus=2 cgroup visible=0", "gpus=2 cgroup visible=1"];
    in_world(
        &machines,
        &["--gres-flags=allow-task-sharing"],
        grow_and_shrink,
    );
}

#[test]
fn pes_that_share_a_gpu_without_mps_are_told() {
    in_world(
        &["gpus=2"; 3],
        &["PE 0 and PE 2 share a GPU without MPS"],
        grow_and_shrink,
    );
}

#[test]
fn one_full_gpu_refuses_an_allocation_on_all_and_the_job_goes_on() {
    in_world(&["gpus=2", "gpus=2"], &[], |job, world| {
        // The program has taken nearly all of one GPU.
        let gpu = open(Backend::Cuda, job.pe());
        let taken = (job.pe() == 1).then(|| gpu.allocate((80 << 30) - 500 * MIB).unwrap());
        let before = count("double_used_bytes");
        let refusal = world.alloc::<u8>(1000 * MIB).err().unwrap();
        assert!(matches!(refusal, Error::HeapFull { .. }), "{refusal}");
        assert!(refusal.to_string().contains("OUT_OF_MEMORY"), "{refusal}");
        assert_eq!(count("double_used_bytes"), before);
        drop(taken);
        grow_and_shrink(job, world);
    });
}

/// The driver may pass such a copy through the other context, whose queues can be blocked. Here they
/// seem to be, since no probe runs.
#[test]
fn growth_copies_nothing_from_the_bypass_to_the_programs_context() {
    in_world(&["gpus=2"; 2], &[], |job, world| {
        let (gpu, extension) = (open(Backend::Cuda, job.pe()), world.extension());
        let bound = gpu.allocate(size_of::<ContextData>()).unwrap();
        // SAFETY: it has room, and is unbound before it is freed.
        unsafe { extension.bind(world, bound.address()) }.unwrap();
        let before = count("double_copies_across_contexts");
        let _large = world.alloc::<u8>(200 * MIB).unwrap();
        assert_eq!(count("double_copies_across_contexts"), before);

        extension.unbind(bound.address());
        let (context, stream) = (extension.kernel_data(world), gpu.create_stream().unwrap());
        let snapshot = bound.address() + offset_of!(ContextData, heap_size) as u64;
        let live = context.state + offset_of!(State, heap_size) as u64;
        for word in [snapshot, live] {
            assert_eq!(read(&*stream, word, 8), context.heap_size.to_le_bytes());
        }
    });
}

#[test]
fn tables_take_no_such_copy_and_share_their_memory() {
    in_world(&[""], &[], |_, world| {
        let (extension, stream) = (world.extension(), open(Backend::Cuda, 0).create_stream());
        let names = ["double_copies_across_contexts", "double_used_bytes"];
        let [copies, used] = names.map(count);
        let tables = Vec::from_iter((1..100_u8).map(|len| {
            let mut table = Table::new(&extension, len.into(), Resource::at(0)).unwrap();
            table.write(&vec![len; len.into()]).unwrap();
            table
        }));
        for (len, table) in (1..).zip(&tables) {
            let found = read(&**stream.as_ref().unwrap(), table.address(), len.into());
            assert_eq!(found, vec![len; len.into()]);
        }
        assert_eq!(count(names[0]), copies);
        assert!(count(names[1]) < used + 4 * MIB);
    });
}

/// A driver unregisters host memory only when its kernels have ended.
#[test]
fn a_host_heap_keeps_its_pieces_while_a_kernel_runs() {
    let settings = Settings {
        heap_kind: HeapKind::Host,
        ..Settings::default()
    };
    in_world_with(
        settings,
        &[""],
        &["no atomics on host memory"],
        |_, world| {
            let (stream, word) = (world.stream().unwrap(), world.alloc::<u64>(1).unwrap());
            let large = world.alloc::<u8>(200 * MIB).unwrap();
            stream.p(&word, 1, 0).unwrap();
            let before = count("double_live_objects");
            world.free(large).unwrap();
            assert_eq!(count("double_live_objects"), before);
            stream.synchronize().unwrap();
            world.free(word).unwrap();
            assert_eq!(count("double_live_objects"), before - 1);
        },
    );
}

#[test]
fn a_wait_for_the_programs_own_kernel_asks_for_interrupts() {
    in_world(&[""], &[], |_, world| {
        let (extension, asked) = (world.extension(), Cell::new(0));
        let is_interrupted = || {
            asked.set(asked.get() + 1);
            false
        };
        // SAFETY: it takes a number of milliseconds.
        unsafe { call("double_run_foreign_kernel", [1000, 0]) };
        let drained = extension.interruptible(is_interrupted, || extension.drain());
        drained.unwrap();
        assert!(asked.get() >= 2, "it has asked {} times", asked.get());
    });
}

/// The doubles count any call with a stream that is gone.
#[test]
fn the_program_may_destroy_a_stream_that_it_has_lent() {
    in_world(&[""], &[], |_, world| {
        let streams = ForeignStreams::new(world.extension());
        let word = world.alloc::<u64>(1).unwrap();
        // More than have a wrapper kept for them.
        for _ in 0..20 {
            let mut raw = std::ptr::null_mut();
            // SAFETY: it takes a place for the handle, and flags.
            unsafe { call("cuStreamCreate", [&raw mut raw as usize, 0]) };
            for _ in 0..2 {
                let put = |stream: &Stream| stream.p(&word, 1, 0).map(|()| stream.raw());
                // SAFETY: the stream is alive, and its work takes effect at once.
                assert_eq!(unsafe { streams.lend(raw, put) }.unwrap(), raw);
            }
            // SAFETY: it takes a stream.
            unsafe { call("cuStreamDestroy_v2", [raw as usize, 0]) };
        }
        world.free(word).unwrap();
    });
}
