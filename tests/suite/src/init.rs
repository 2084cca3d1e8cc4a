//! Init and finalize: the ways in, the ways that they fail, and doing them again.

use std::time::Duration;
use std::{env, fs, thread};

use rocshmem::settings::{AtomicsChoice, HeapKind, NetChoice, names};
use rocshmem::{Builder, IpcOff, IpcOn, NetworkOff, Settings, Shape};

use crate::harness::{Checked, Job, Pe, Process, assert_refused, private_kib};
use crate::launches::{IMAGE, greet};

fn a_malformed_setting_fails_every_pe(process: &Process) -> Checked {
    for (name, value) in [
        (names::HEAP_SIZE, "12 parsecs"),
        (names::HEAP_SIZE, "-1G"),
        (names::HEAP_KIND, "floppy"),
        (names::DEVICE, "abacus"),
        (names::TIMEOUT, "soon"),
        (names::DISABLE_IPC, "perhaps"),
    ] {
        let builder = match process.rank {
            1 => builder_with_variable(name, value),
            _ => Builder::new(),
        };
        let whose = if process.rank == 1 { "" } else { "on PE 1" };
        assert_refused(builder.init(), &[whose, name, value, "expected"]);
    }
    Ok(())
}

fn builder_with_variable(name: &str, value: &str) -> Builder {
    let earlier = env::var_os(name);
    // SAFETY: between worlds, no other thread of this process reads the environment.
    unsafe {
        env::set_var(name, value);
        let builder = Builder::new();
        match earlier {
            Some(earlier) => env::set_var(name, earlier),
            None => env::remove_var(name),
        }
        builder
    }
}

fn differing_settings_are_named(process: &Process) -> Checked {
    type Change = fn(&mut Settings);
    let changes: [(Change, [&str; 2]); 5] = [
        (
            |s| s.heap_size = 4096,
            ["HEAP_SIZE unset", "HEAP_SIZE=4096"],
        ),
        (
            |s| s.heap_kind = HeapKind::Host,
            ["HEAP_KIND=device", "HEAP_KIND=host"],
        ),
        (
            |s| s.atomics = AtomicsChoice::Service,
            ["ATOMICS=auto", "ATOMICS=service"],
        ),
        (|s| s.net_queues = 3, ["NET_QUEUES=1", "NET_QUEUES=3"]),
        (
            |s| s.disable_ipc = true,
            ["DISABLE_IPC=false", "DISABLE_IPC=true"],
        ),
    ];
    for (change, [usual, changed]) in changes {
        let change = if process.rank == 2 {
            change
        } else {
            |_: &mut _| ()
        };
        let phrases = [usual, changed].map(|setting| format!("ROCSHMEM_{setting}"));
        assert_refused(
            Builder::new().settings(change).init(),
            &[
                &format!("PE 0 has {}", phrases[0]),
                &format!("PE 2 has {}", phrases[1]),
            ],
        );
    }
    let result = match process.rank {
        2 => Builder::new()
            .policies::<IpcOff, NetworkOff>()
            .init()
            .map(drop),
        _ => rocshmem::init().map(drop),
    };
    assert_refused(
        result,
        &[
            "PE 0 has the policies <IpcOn",
            "PE 2 has the policies <IpcOff",
        ],
    );
    Ok(())
}

fn each_rejected_transport_is_explained() {
    let common = ["PE 0 cannot reach PE 1", "IPC: ", "Network: ", "NetworkOff"];
    assert_refused(
        Builder::new()
            .policies::<IpcOn, NetworkOff>()
            .settings(|settings| settings.disable_ipc = true)
            .init(),
        &[&common[..], &["ROCSHMEM_DISABLE_IPC is set; unset it"]].concat(),
    );
    assert_refused(
        Builder::new().policies::<IpcOff, NetworkOff>().init(),
        &[&common[..], &["IpcOff; use IpcOn"]].concat(),
    );
    let no_nic = Builder::new().settings(|settings| {
        (settings.disable_ipc, settings.net) = (true, NetChoice::Verbs);
        settings.use_ib_hca = Some("absent".into());
    });
    assert_refused(
        no_nic.init(),
        &[common[0], "IPC: ", "Network (ROCSHMEM_NET=verbs): verbs: "],
    );
    let odd_queues = Builder::new().settings(|settings| settings.gda_sq_size = Some(100));
    assert_refused(
        odd_queues.init(),
        &["ROCSHMEM_GDA_SQ_SIZE=100", "power of two"],
    );
}

#[test]
fn all_pes_fail_together_and_can_try_again() {
    let job = Job::exactly(3).env(names::DISABLE_IPC, "0");
    job.run_without_init(|process| {
        a_malformed_setting_fails_every_pe(process)?;
        differing_settings_are_named(process)?;
        each_rejected_transport_is_explained();
        let too_large = Builder::new().settings(|settings| settings.heap_size = 1 << 60);
        assert_refused(too_large.init(), &[names::HEAP_SIZE]);

        let pe = Pe::new(rocshmem::init()?)?;
        greet(&pe, IMAGE)?;
        pe.finalize()
    });
}

#[test]
fn pes_on_two_hosts_need_a_network() {
    let job = Job::exactly(4).nodes(2).env(names::DISABLE_IPC, "0");
    job.run_without_init(|_| {
        let phrases = ["PE 0 cannot reach PE 2", "differ in host", "NetworkOff"];
        assert_refused(
            Builder::new().policies::<IpcOn, NetworkOff>().init(),
            &phrases,
        );
        Ok(())
    });
}

fn init_runs_in_the_background(process: &Process) -> Checked {
    let builder = process.side_world()?;
    // PE 0 goes on to the meeting below while the others have not started their init.
    let pending = if process.rank == 0 {
        let pending = builder.init_in_background()?;
        assert!(!pending.is_ready());
        process.meet()?;
        pending
    } else {
        process.meet()?;
        builder.init_in_background()?
    };
    let pe = Pe::new(pending.wait()?)?;
    greet(&pe, IMAGE)?;
    pe.finalize()
}

fn two_worlds_do_not_mix(first: &Pe) -> Checked {
    greet(first, IMAGE)?;
    let builder = Builder::new().settings(|settings| settings.heap_size = 1 << 20);
    let second = Pe::new(builder.init()?)?;
    thread::scope(|scope| {
        let other = scope.spawn(|| (0..5).try_for_each(|_| greet(&second, IMAGE)));
        (0..5).try_for_each(|_| greet(first, IMAGE))?;
        other.join().expect("greeting does not panic")
    })?;

    let (word, kernel) = (second.alloc::<u64>(1)?, second.kernel(IMAGE, "greet")?);
    assert_refused(first.p(&word, 1, 0), &["another world"]);
    let launched = first.start(&first.stream, &kernel, Shape::new(1, 1), &[&word]);
    assert_refused(launched, &["another world"]);

    let stream = second.stream()?;
    second.finalize()?;
    assert_refused(stream.p(&word, 1, 0), &["finalized"]);
    greet(first, IMAGE)
}

fn a_later_world_can_be_smaller(process: &Process) -> Checked {
    for n_pes in [4, 2] {
        if let Some(builder) = process.side_world_of(n_pes)? {
            let pe = Pe::new(builder.init()?)?;
            assert_eq!((pe.me, pe.n), (process.rank, n_pes));
            greet(&pe, IMAGE)?;
            pe.finalize()?;
        }
    }
    Ok(())
}

#[test]
fn several_worlds() {
    Job::exactly(4).run(|pe| {
        init_runs_in_the_background(pe.process)?;
        two_worlds_do_not_mix(pe)?;
        a_later_world_can_be_smaller(pe.process)
    });
}

#[derive(Debug)]
struct Usage {
    descriptors: usize,
    threads: usize,
    mappings: usize,
    resident_kib: usize,
}

impl Usage {
    fn now() -> Checked<Self> {
        // A joined thread leaves the process's list a moment later.
        thread::sleep(Duration::from_millis(100));
        Ok(Self {
            descriptors: fs::read_dir("/proc/self/fd")?.count(),
            threads: fs::read_dir("/proc/self/task")?.count(),
            mappings: fs::read_to_string("/proc/self/maps")?.lines().count(),
            resident_kib: private_kib()?,
        })
    }
}

#[test]
fn cycles_of_init_leak_nothing() {
    // The outer world keeps a GPU's context, which is slow to create.
    Job::exactly(2).run(|outer| {
        let cycle = |_| {
            let pe = Pe::new(rocshmem::init()?)?;
            greet(&pe, IMAGE)?;
            pe.finalize()
        };
        (0..outer.rounds(10, 3)).try_for_each(cycle)?;
        let before = Usage::now()?;
        (0..outer.rounds(200, 6)).try_for_each(cycle)?;
        let after = Usage::now()?;
        // The C library keeps a few arenas and stacks.
        let is_flat = after.descriptors == before.descriptors
            && after.threads == before.threads
            && after.mappings <= before.mappings + 16
            && after.resident_kib
                <= before.resident_kib + if outer.is_gpu() { 16_384 } else { 1024 };
        assert!(is_flat, "from {before:?} to {after:?}");
        Ok(())
    });
}
