//! Strict mode: programs with a classic bug fail under it, and correct ones do not.

mod correct;
mod host;
mod kernels;

use std::path::Path;
use std::{env, fs};

use rocshmem::settings::names;
use rocshmem::{Image, Result, Shape, Sym, World, include_image};

use crate::harness::{Checked, Job, Process};

const IMAGE: Image = include_image!("strict");

/// Indices into the kernels' `Words`.
const DATA: usize = 0;
const OTHER: usize = 1;
const FLAG: usize = 2;
const OTHER_FLAG: usize = 3;
const IS_WRONG: usize = 4;
const ROW: usize = 5;
const ROW_WORDS: usize = 64;
const VALUE: u64 = 42;

/// As in `strict.hip`.
#[derive(Clone, Copy, Debug)]
enum Program {
    FlagWithoutFence,
    FenceForAThirdPe,
    SourceReusedEarly,
    GetReadEarly,
    SyncForBarrier,
    SignalsInOrder,
    QuietOnAnotherContext,
    LastThreadSendsEarly,
    PutPastTheEnd,
    IndexPastTheEnd,
    UseAfterFree,
    ContextUsedAfterDestroy,
    BuffersDiffer,
    StridesDiffer,
    PutAndEnd,
    SpinOnPlainLoads,
    FlagThroughAPointer,
    TakeTickets,
}

/// One run of a program, in a world of its own.
struct Run {
    me: usize,
    is_fixed: bool,
    words: Sym<u64>,
    world: World,
}

impl std::ops::Deref for Run {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Run {
    fn start(process: &Process, seed: u64, is_fixed: bool) -> Checked<Self> {
        Self::start_slowed(process, seed, is_fixed, 1)
    }

    /// Holds operations back `slowness` times as long as usual.
    fn start_slowed(process: &Process, seed: u64, is_fixed: bool, slowness: u32) -> Checked<Self> {
        let builder = process.side_world()?.settings(|settings| {
            (settings.check, settings.check_seed) = (true, Some(seed));
            settings.check_delay *= slowness;
            (settings.heap_size, settings.max_num_teams) = (1 << 20, 1);
        });
        let world = builder.init()?;
        Ok(Self {
            me: world.my_pe(),
            is_fixed,
            words: world.alloc_zeroed(ROW + ROW_WORDS)?,
            world,
        })
    }

    /// Starts a program of `strict.hip`, on a new stream.
    fn launch(&self, program: Program, threads: u32, extra: *mut u64) -> Result<rocshmem::Stream> {
        let (stream, extra) = (self.stream()?, extra as u64);
        // SAFETY: the image comes from the build script, and its kernel has these parameters.
        unsafe {
            let kernel = self.load(IMAGE)?.kernel("run_program")?;
            let shape = Shape::new(1, threads);
            let is_fixed = i32::from(self.is_fixed);
            stream.launch(
                &kernel,
                shape,
                &[
                    &self.world,
                    &(program as i32),
                    &self.words,
                    &extra,
                    &is_fixed,
                ],
            )?;
        }
        Ok(stream)
    }

    /// Notes whether a word of this PE's is what a peer has sent.
    fn expect(&self, index: usize) -> Result<()> {
        let is_wrong = self.g(self.words.at(index), self.me)? != VALUE;
        self.write(self.words.at(IS_WRONG), &[is_wrong.into()])
    }

    /// Whether this PE has seen wrong data, or the error of a job that failed.
    fn play(self, program: impl Fn(&Self) -> Result<()>) -> Result<bool> {
        program(&self)?;
        let is_wrong = self.g(self.words.at(IS_WRONG), self.me)? != 0;
        self.world.finalize().map(|()| is_wrong)
    }
}

/// How a bug shows.
#[derive(Clone, Copy)]
enum Symptom {
    WrongData,
    Error(&'static str),
}

/// Runs a program on three PEs. Its bug must show with 19 seeds in 20, and once fixed with none.
fn catches(symptom: Symptom, program: impl Fn(&Run) -> Result<()>) {
    catches_in(Job::exactly(3), symptom, program);
}

/// A job in which signals are held back. On a GPU's heap they are so only without a network.
fn holding_signals() -> Job {
    let job = Job::exactly(3);
    match job.uses_network() {
        true => job.env(names::HEAP_KIND, "host"),
        false => job,
    }
}

fn catches_in(job: Job, symptom: Symptom, program: impl Fn(&Run) -> Result<()>) {
    const SCORE: &str = "score";
    let print_score =
        |folder: &Path| println!("{}", fs::read_to_string(folder.join(SCORE)).unwrap());
    job.afterwards(print_score).run_without_init(|process| {
        let seeds = env::var("ROCSHMEM_TEST_SEEDS").map_or(Ok(2), |text| text.parse::<u64>())?;
        let mut caught = 0;
        for seed in 0..seeds {
            // Wrong data shows only to a PE that runs while an operation is held. On a loaded
            // machine that takes longer, and the seed gives the same order again.
            for slowness in [1, 8, 64] {
                let outcome = Run::start_slowed(process, seed, false, slowness)?.play(&program);
                let has_shown = match (symptom, outcome) {
                    (Symptom::Error(phrase), Err(error)) if error.to_string().contains(phrase) => {
                        true
                    }
                    (_, outcome) => outcome?,
                };
                if process.exchange(&[has_shown.into()])?.contains(&vec![1]) {
                    caught += 1;
                    break;
                }
            }
            let is_wrong = Run::start(process, seed, true)?.play(&program)?;
            assert!(!is_wrong, "the fixed program fails with seed {seed}");
        }
        let score = format!("caught with {caught} of {seeds} seeds");
        assert!(caught >= (seeds * 19 / 20).max(1), "{score}");
        Ok(fs::write(process.folder.join(SCORE), score)?)
    });
}
