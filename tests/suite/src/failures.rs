//! PEs that leave, or do not come.

mod races;
mod stalls;
mod transcript;

use std::thread;
use std::time::{Duration, Instant};

use rocshmem::{Cmp, Image, Kernel, Packet, Result, Shape, Stream, Sym, World, include_image};

pub use self::transcript::{Transcript, note_departure};
use crate::harness::{Checked, Job, Pe, Process, assert_refused};

pub const IMAGE: Image = include_image!("faults");

/// The PE that leaves.
pub const DEPARTING_PE: usize = 1;
pub const LOST: &str = "PE 1 died or left the job without finalizing";
/// Long enough for the other PEs to have started their waits.
pub const HEAD_START: Duration = Duration::from_millis(200);

/// The number of `Wait`s in `faults.hip`, and the codes of two.
const KERNEL_WAITS: u32 = 10;
const WORD: u32 = 0;
const BARRIER: u32 = 5;

/// A world with words that stay zero and a lock that stays held.
pub struct Fixture {
    kernel: Kernel,
    streams: [Stream; 2],
    zeros: Sym<u64>,
    lock: Sym<u64>,
    pub world: World,
}

impl Fixture {
    pub fn new(world: World) -> Checked<Self> {
        let fixture = Self {
            // SAFETY: the image comes from the build script.
            kernel: unsafe { world.load(IMAGE) }?.kernel("wait_in_vain")?,
            streams: [world.stream()?, world.stream()?],
            zeros: world.alloc_zeroed(2)?,
            lock: world.alloc_zeroed(1)?,
            world,
        };
        if fixture.world.my_pe() == DEPARTING_PE {
            fixture.world.set_lock(&fixture.lock)?;
        }
        fixture.world.barrier_all()?;
        Ok(fixture)
    }

    /// `endings` is 0, or the address of a word for each wait.
    fn start_kernel(&self, first: u32, waits: u32, endings: u64) -> Result<()> {
        let Self {
            world, zeros, lock, ..
        } = self;
        // SAFETY: these are the kernel's parameters.
        unsafe {
            self.streams[0].launch(
                &self.kernel,
                Shape::new(waits, 3),
                &[world, &first, zeros, lock, &endings],
            )
        }
    }

    fn wait_in_kernel(&self, wait: u32) -> Result<()> {
        self.start_kernel(wait, 1, 0)?;
        self.streams[0].synchronize()
    }

    /// Makes every kind of wait at once. Each must end with `cause`, and so must later calls.
    fn wait_in_every_way(&self, cause: &str) {
        let Self {
            world, zeros, lock, ..
        } = self;
        let stream = &self.streams[1];
        let waits: [&(dyn Fn() -> Result<()> + Sync); 8] = [
            &|| self.streams[0].synchronize(),
            &|| stream.barrier_all().and(stream.synchronize()),
            &|| world.wait_until(zeros, Cmp::Ne, 0).map(drop),
            &|| {
                world
                    .wait_until_for(zeros, Cmp::Ne, 0, Duration::MAX)
                    .map(drop)
            },
            &|| world.barrier_all(),
            &|| world.set_lock(lock),
            &|| world.receive(&mut [0_u8], zeros.all().cast::<Packet>(), 1),
            &|| world.alloc::<u8>(1).map(drop),
        ];
        let started = Instant::now();
        thread::scope(|scope| {
            for wait in waits {
                scope.spawn(move || assert_refused(wait(), &["the job has failed", cause]));
            }
        });
        // A wait that missed the failure would time out, and then give the same error.
        let timeout = world.settings().timeout.expect("the harness sets one");
        assert!(
            started.elapsed() < timeout / 2,
            "a wait outlasted the failure"
        );
        assert_refused(world.g(zeros, 0), &[cause]);
        assert_refused(world.test(zeros, Cmp::Eq, 0), &[cause]);
        assert_refused(stream.quiet(), &[cause]);
    }

    /// [`DEPARTING_PE`] calls `leave` while the others wait for it.
    pub fn play(
        self,
        process: &Process,
        endings: u64,
        cause: &str,
        leave: impl FnOnce(Self),
    ) -> Checked {
        if process.rank != DEPARTING_PE {
            self.start_kernel(0, KERNEL_WAITS, endings)?;
        }
        process.meet()?;
        if process.rank == DEPARTING_PE {
            thread::sleep(HEAD_START);
            leave(self);
        } else {
            self.wait_in_every_way(cause);
            assert_refused(self.world.finalize(), &[cause]);
        }
        Ok(())
    }
}

#[test]
fn a_panic_ends_every_wait() {
    Job::exactly(3)
        .losing(DEPARTING_PE)
        .run_without_init(|process| {
            let cause = "PE 1 failed the job: it panicked";
            Fixture::new(rocshmem::init()?)?.play(process, 0, cause, |fixture| {
                // Its own kernel waits too, and must drain before the heap goes.
                let waiting = fixture.streams[0].wait_until(&fixture.zeros, Cmp::Ne, 0);
                waiting.expect("the job is still sound");
                process.mark_finished();
                panic!("this PE is meant to panic");
            })
        });
}

fn dropping_a_world_ends_every_wait(pe: &Pe) -> Checked {
    let endings = pe.alloc_zeroed::<u64>(KERNEL_WAITS as usize)?;
    let cause = "PE 1 failed the job: it dropped its world without finalize";
    let fixture = Fixture::new(pe.process.side_world()?.init()?)?;
    fixture.play(pe.process, endings.as_ptr() as u64, cause, drop)?;
    if pe.me != DEPARTING_PE {
        let all_failed = [1; KERNEL_WAITS as usize];
        assert_eq!(pe.read(&endings)?, all_failed, "how a kernel's waits ended");
    }
    Ok(())
}

/// The last PE never comes. Each wait has a world of its own, and they run out together.
fn a_timeout_says_what_is_missing(pe: &Pe) -> Checked {
    type Wait = fn(&Fixture) -> Result<()>;
    // A GPU may hold one wait back behind another, and a second waiter would then be missing too.
    let absent = if pe.is_gpu() { 1 } else { 2 };
    let for_pe = &format!("waiting for PE {absent}");
    let in_barrier = &format!("{for_pe} to enter a barrier");
    const FOR_WORD: &str = "waiting for the word at heap offset 0, which is 0";
    let waits: [(Wait, &str); 6] = [
        (|fixture| fixture.world.barrier_all(), in_barrier),
        (
            |fixture| {
                fixture.streams[0]
                    .barrier_all()
                    .and(fixture.streams[0].synchronize())
            },
            in_barrier,
        ),
        (|fixture| fixture.wait_in_kernel(BARRIER), in_barrier),
        (|fixture| fixture.world.alloc::<u8>(1).map(drop), for_pe),
        (
            |fixture| {
                fixture
                    .world
                    .wait_until(&fixture.zeros, Cmp::Ne, 0)
                    .map(drop)
            },
            FOR_WORD,
        ),
        (|fixture| fixture.wait_in_kernel(WORD), FOR_WORD),
    ];
    let mut scenes = Vec::new();
    for _ in waits {
        // It also limits each step of init.
        let timeout = Some(Duration::from_secs(if pe.is_gpu() { 4 } else { 2 }));
        if let Some(builder) = pe.process.side_world_of(absent + 1)? {
            scenes.push(Fixture::new(
                builder
                    .settings(|settings| settings.timeout = timeout)
                    .init()?,
            )?);
        }
    }
    thread::scope(|scope| {
        for (fixture, (wait, awaited)) in scenes.iter().zip(waits).filter(|_| pe.me != absent) {
            scope.spawn(move || assert_refused(wait(fixture), &["ROCSHMEM_TIMEOUT", awaited]));
        }
    });
    pe.process.meet()?;
    for (fixture, (_, awaited)) in scenes.iter().zip(waits) {
        assert_refused(fixture.world.alloc::<u8>(1), &[awaited]);
    }
    pe.process.meet()
}

#[test]
fn absent_pes_are_named() {
    Job::exactly(3).run(|pe| {
        dropping_a_world_ends_every_wait(pe)?;
        a_timeout_says_what_is_missing(pe)
    });
}

/// The PE that leaves has no kernel running, so this harms nobody who shares its GPU.
#[test]
fn an_exit_between_kernels_ends_the_kernels_of_the_others() {
    Job::exactly(3)
        .without_mpirun()
        .run_without_init(|process| {
            let fixture = Fixture::new(rocshmem::init()?)?;
            fixture.wait_in_kernel(BARRIER)?;
            if process.rank == DEPARTING_PE {
                process.meet()?;
                thread::sleep(HEAD_START);
                note_departure(process);
                std::process::exit(0);
            }
            let (wait, doing) = match process.rank {
                0 => (BARRIER, "waiting for PE"),
                _ => (
                    WORD,
                    "waiting for the word at heap offset 0, which is 0, to differ from 0",
                ),
            };
            let transcript = Transcript::begin(process)?;
            fixture.start_kernel(wait, 1, 0)?;
            process.meet()?;
            assert_refused(fixture.streams[0].synchronize(), &[LOST]);
            transcript.assert_survived(doing, LOST)
        });
}

/// The service thread and strict mode's start in the same way.
#[test]
fn a_panic_in_a_librarys_thread_ends_every_wait() {
    Job::exactly(2).run_without_init(|process| {
        let world = process.side_world()?.init()?;
        let word = world.alloc_zeroed::<u64>(1)?;
        process.meet()?;
        if process.rank == DEPARTING_PE {
            world.extension().spawn("test", || panic!("a bug"))?;
        }
        let cause = "PE 1 failed the job: the test thread panicked: a bug";
        assert_refused(world.wait_until(&word, Cmp::Eq, 1), &[cause]);
        process.meet()
    });
}
