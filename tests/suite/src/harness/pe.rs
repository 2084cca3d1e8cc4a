//! A world, with what most tests need beside it.

use std::collections::HashMap;
use std::ops::Deref;

use parking_lot::Mutex;
use rocshmem::{
    Argument, Backend, Image, Kernel, Module, Pod, Shape, Stream, Sym, World, Zeroable,
};

use super::options::OPTIONS;
use super::{Checked, Process};

/// The threads that make a device call together. As in `common.hpp`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Thread,
    Wave,
    Block,
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Thread, Self::Wave, Self::Block];
}

/// Who makes a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    Kernel(Scope),
    Host,
    Stream,
}

/// The first `CHECK` that failed in a kernel. As in `common.hpp`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Verdict {
    line: u64,
    found: u64,
    expected: u64,
}

/// Dereferences to its [`World`].
pub struct Pe {
    pub me: usize,
    pub n: usize,
    /// The neighbours in a ring of all PEs.
    pub next: usize,
    pub previous: usize,
    pub stream: Stream,
    pub process: &'static Process,
    verdict: Sym<Verdict>,
    modules: Mutex<HashMap<&'static str, Module>>,
    world: World,
}

impl Pe {
    /// Collective.
    pub fn new(world: World) -> Checked<Self> {
        let (me, n) = (world.my_pe(), world.n_pes());
        Ok(Self {
            me,
            n,
            next: (me + 1) % n,
            previous: (me + n - 1) % n,
            stream: world.stream()?,
            process: Process::current().expect("the harness started this process"),
            verdict: world.alloc_zeroed(1)?,
            modules: Mutex::default(),
            world,
        })
    }

    pub fn finalize(self) -> Checked {
        Ok(self.world.finalize()?)
    }

    pub fn is_gpu(&self) -> bool {
        self.device().backend != Backend::Cpu
    }

    /// False if `peer` is reached through the network.
    pub fn maps(&self, peer: usize) -> bool {
        self.translate_pe(peer, &self.team_shared()).is_some()
    }

    /// False if any PE is reached through the network.
    pub fn maps_everyone(&self) -> bool {
        self.team_shared().n_pes() == self.n
    }

    /// Whether an atomic is one instruction on nearby memory, so that a test can afford millions.
    pub fn has_fast_atomics(&self) -> bool {
        let transports = self.transports();
        self.maps_everyone()
            && transports.contains("native atomics")
            && (!self.is_gpu() || transports.contains("device heap"))
    }

    /// How often to repeat something: a GPU is faster, and needs more tries to show a race.
    pub fn rounds(&self, on_cpu: usize, on_gpu: usize) -> usize {
        let rounds = if self.is_gpu() { on_gpu } else { on_cpu };
        rounds.div_ceil(OPTIONS.divisor).max(2)
    }

    /// `owner`'s part of an exhaustive list, which the PEs divide and the divisor thins out.
    pub fn share_of<T>(
        &self,
        owner: usize,
        cases: impl Iterator<Item = T>,
    ) -> impl Iterator<Item = T> {
        self.thinned(cases).skip(owner).step_by(self.n)
    }

    /// What the divisor leaves of a list.
    pub fn thinned<T>(&self, cases: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        // An odd step visits every alignment.
        cases.step_by(OPTIONS.divisor | 1)
    }

    /// Allocates `values`. They are in place on every PE when it returns.
    pub fn alloc_from<T: Pod>(&self, values: &[T]) -> Checked<Sym<T>> {
        let sym = self.alloc(values.len())?;
        self.write(&sym, values)?;
        self.barrier_all()?;
        Ok(sym)
    }

    /// The threads of a block that is one group. A block group ends in a partial wave.
    pub fn group_size(&self, scope: Scope) -> u32 {
        match scope {
            Scope::Thread => 1,
            Scope::Wave => self.device().wave_size,
            Scope::Block if self.is_gpu() => 250,
            Scope::Block => self.device().wave_size + 7,
        }
    }

    /// Get every kernel before starting one that spins: loading may wait for it.
    pub fn kernel(&self, image: Image<'static>, name: &str) -> Checked<Kernel> {
        let mut modules = self.modules.lock();
        if !modules.contains_key(image.name) {
            // SAFETY: the suite's images come from its build script.
            modules.insert(image.name, unsafe { self.load(image) }?);
        }
        Ok(modules[image.name].kernel(name)?)
    }

    /// Queues a kernel whose parameters are `TEST_PARAMETERS` and then `arguments`.
    pub fn start(
        &self,
        stream: &Stream,
        kernel: &Kernel,
        shape: Shape,
        arguments: &[&dyn Argument],
    ) -> rocshmem::Result<()> {
        let arguments = [&[&self.world as &dyn Argument, &self.verdict], arguments].concat();
        // SAFETY: each test passes what its own kernel declares, and the launch compares sizes.
        unsafe { stream.launch(kernel, shape, &arguments) }
    }

    /// Waits for a stream, and fails if a kernel's `CHECK` has.
    #[track_caller]
    pub fn finish(&self, stream: &Stream, what: impl std::fmt::Display) -> Checked {
        stream
            .synchronize()
            .map_err(|error| format!("{what}: {error}"))?;
        let verdict = self.g(&self.verdict, self.me)?;
        assert!(
            verdict.line == 0,
            "{what}: line {} of the kernel found {:#x}, not {:#x}",
            verdict.line,
            verdict.found,
            verdict.expected
        );
        Ok(())
    }

    /// Starts a kernel on [`stream`](Self::stream), and finishes it.
    #[track_caller]
    pub fn run(&self, kernel: &Kernel, shape: Shape, arguments: &[&dyn Argument]) -> Checked {
        self.start(&self.stream, kernel, shape, arguments)?;
        self.finish(&self.stream, format_args!("{kernel:?}"))
    }
}

impl Deref for Pe {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}
