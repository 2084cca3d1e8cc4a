//! The built-in kernels, with a typed call for each. The same call queues the kernel on a stream
//! or, on a host heap, runs its CPU build on the calling thread.

mod collectives;
#[cfg(test)]
mod poller_test;

use std::sync::OnceLock;

use bytemuck::bytes_of;
use rocshmem_abi::{ElementType, StrictVerb};
use rocshmem_device::cpu::{CpuKernel, CpuModule};
use rocshmem_device::{Backend, Device, Kernel, Module, Result, Shape, Stream};

use super::Runtime;
use super::view::View;
use crate::atomic::RawAtomic;
use crate::{Cmp, Image, SignalOp, Strides};

pub(crate) const IMAGE: Image<'static> = crate::include_image!("builtin");

macro_rules! kernels {
    ($($name:ident = $symbol:literal,)*) => {
        #[derive(Clone, Copy)]
        enum Builtin { $($name,)* }
        const SYMBOLS: &[&str] = &[$(concat!("rocshmem_", $symbol)),*];
    };
}

kernels! {
    Put = "put",
    Get = "get",
    PutSignal = "put_signal",
    Strided = "strided",
    PutValue = "put_value",
    Atomic = "atomic",
    WaitAll = "wait_all",
    Quiet = "quiet",
    Probe = "probe",
    CatchUp = "catch_up",
    Barrier = "barrier",
    Broadcast = "broadcast",
    Fcollect = "fcollect",
    Collect = "collect",
    Alltoall = "alltoall",
    Alltoalls = "alltoalls",
    Alltoallv = "alltoallv",
    Reduce = "reduce",
    SetLock = "set_lock",
    TryLock = "try_lock",
    ClearLock = "clear_lock",
    Send = "send",
    Receive = "receive",
}

/// In the order of [`SYMBOLS`].
type Kernels = Vec<Box<dyn Kernel>>;

pub(super) struct Builtins {
    on_device: Kernels,
    /// The same in the device's bypass, from the first call that takes it.
    in_bypass: OnceLock<Result<Kernels>>,
    /// Empty on a device heap.
    direct: Vec<CpuKernel>,
}

pub(super) type ProxyKernels = Box<dyn Module>;

impl Builtins {
    /// Loads every kernel now: a lazy first load would block behind a spinning kernel.
    pub fn load(
        device: &dyn Device,
        is_host_heap: bool,
        needs_network: bool,
    ) -> Result<(Self, ProxyKernels)> {
        let (module, on_device) = load_on(device, needs_network)?;
        let mut direct = Vec::new();
        if is_host_heap {
            // SAFETY: the code is our build script's output for the CPU.
            let module = unsafe { CpuModule::load(code(Backend::Cpu, needs_network)?) }?;
            direct = SYMBOLS
                .iter()
                .map(|symbol| module.cpu_kernel(symbol))
                .collect::<Result<_>>()?;
        }
        let builtins = Self {
            on_device,
            in_bypass: OnceLock::new(),
            direct,
        };
        Ok((builtins, module))
    }
}

fn code(backend: Backend, needs_network: bool) -> Result<&'static [u8]> {
    let code = IMAGE.fastest(backend, needs_network).code(backend);
    code.map_err(|reason| rocshmem_device::Error(reason.into()))
}

fn load_on(device: &dyn Device, needs_network: bool) -> Result<(Box<dyn Module>, Kernels)> {
    // SAFETY: the code is our build script's output for that back end.
    let module = unsafe { device.load(code(device.info().backend, needs_network)?) }?;
    let kernels = SYMBOLS.iter().map(|symbol| module.kernel(symbol));
    let kernels = kernels.collect::<Result<_>>()?;
    Ok((module, kernels))
}

/// Makes calls with arguments that have been checked. Symmetric ones are heap offsets; the others
/// are addresses in the heap or in a lane's scratch memory.
#[derive(Clone, Copy)]
pub(crate) struct Calls<'a> {
    runtime: &'a Runtime,
    view: &'a View,
    stream: Option<&'a dyn Stream>,
    /// Those that the stream can launch.
    kernels: &'a [Box<dyn Kernel>],
}

impl Runtime {
    pub fn calls_on<'a>(&'a self, stream: &'a dyn Stream) -> Calls<'a> {
        Calls {
            runtime: self,
            view: &self.kernel_view,
            stream: Some(stream),
            kernels: &self.builtins.on_device,
        }
    }

    /// The same for a stream of the device's `bypass`.
    pub(super) fn calls_in<'a>(
        &'a self,
        bypass: &dyn Device,
        stream: &'a dyn Stream,
    ) -> Result<Calls<'a>> {
        let load = || Ok(load_on(bypass, self.network.is_some())?.1);
        let kernels = self.builtins.in_bypass.get_or_init(load);
        Ok(Calls {
            kernels: kernels.as_ref().map_err(Clone::clone)?,
            ..self.calls_on(stream)
        })
    }

    pub(super) fn direct_calls(&self) -> Calls<'_> {
        Calls {
            runtime: self,
            view: self.host_view.as_ref().expect("a host heap"),
            stream: None,
            kernels: &self.builtins.on_device,
        }
    }
}

/// Calls a kernel with the context and these arguments.
macro_rules! run {
    ($calls:ident, $kernel:ident, $shape:expr $(, $argument:expr)*) => {
        $calls.run(Builtin::$kernel, $shape, &[bytes_of(&$calls.view.context) $(, bytes_of(&$argument))*])
    };
}

const ONE_THREAD: Shape = Shape::new(1, 1);
const THREADS: u32 = 256;
/// What a block moves with one round of loads.
const BYTES_PER_BLOCK: usize = 32 << 10;

impl Calls<'_> {
    fn run(&self, kernel: Builtin, shape: Shape, arguments: &[&[u8]]) -> Result<()> {
        let builtins = &self.runtime.builtins;
        let on_device = &*self.kernels[kernel as usize];
        debug_assert!(on_device.parameter_sizes().is_none_or(|sizes| {
            sizes
                .iter()
                .copied()
                .eq(arguments.iter().map(|bytes| bytes.len()))
        }));
        // Fibers would only take turns, but blocks are threads.
        let is_cpu = self.runtime.device.info().backend == Backend::Cpu;
        let shape = if is_cpu {
            Shape::new(shape.blocks.x.min(2), 1)
        } else {
            shape
        };
        // SAFETY: each method below passes its kernel's parameters, and memory that the runtime
        // keeps until its streams have drained.
        unsafe {
            match self.stream {
                Some(stream) => stream.launch(on_device, &shape, arguments),
                None => {
                    builtins.direct[kernel as usize].call(arguments);
                    Ok(())
                }
            }
        }
    }

    fn grid(items: usize, items_per_block: usize) -> Shape {
        const MOST_BLOCKS: usize = 1 << 20;
        Shape::new(
            items.div_ceil(items_per_block).clamp(1, MOST_BLOCKS) as u32,
            THREADS,
        )
    }

    /// One request moves any size over the network.
    fn copy_grid(&self, bytes: usize, pe: usize) -> Shape {
        let is_mapped = self.runtime.memory.is_mapped(pe);
        Self::grid(if is_mapped { bytes } else { 0 }, BYTES_PER_BLOCK)
    }

    /// The address of a heap offset on this PE.
    pub fn local(&self, offset: usize) -> u64 {
        self.view.local(offset)
    }

    pub fn put(&self, dest: usize, source: u64, bytes: usize, pe: usize) -> Result<()> {
        run!(
            self,
            Put,
            self.copy_grid(bytes, pe),
            self.local(dest),
            source,
            bytes,
            pe as i32
        )
    }

    pub fn get(&self, dest: u64, source: usize, bytes: usize, pe: usize) -> Result<()> {
        run!(
            self,
            Get,
            self.copy_grid(bytes, pe),
            dest,
            self.local(source),
            bytes,
            pe as i32
        )
    }

    /// The signal is its offset, its value and what to do with it.
    pub fn put_signal(
        &self,
        dest: usize,
        source: u64,
        mut bytes: usize,
        signal: (usize, u64, SignalOp),
        pe: usize,
    ) -> Result<()> {
        if bytes > 2 * BYTES_PER_BLOCK {
            // Stream order puts this kernel's stores before the next one's release.
            self.put(dest, source, std::mem::take(&mut bytes), pe)?;
        }
        let (signal, value, op) = signal;
        run!(
            self,
            PutSignal,
            Self::grid(1, 1),
            self.local(dest),
            source,
            bytes,
            self.local(signal),
            value,
            op as u32,
            pe as i32
        )
    }

    /// The strides are in bytes, and the remote side is a local address.
    pub fn strided(
        &self,
        dest: u64,
        source: u64,
        strides: Strides,
        is_put: bool,
        pe: usize,
    ) -> Result<()> {
        let Strides { block, count, .. } = strides;
        let shape = Self::grid(
            count,
            if block < THREADS as usize {
                THREADS as usize
            } else {
                1
            },
        );
        run!(
            self,
            Strided,
            shape,
            dest,
            source,
            strides.dest,
            strides.source,
            block,
            count,
            i32::from(is_put),
            pe as i32
        )
    }

    pub fn put_value(&self, dest: usize, bits: u64, bytes: usize, pe: usize) -> Result<()> {
        run!(
            self,
            PutValue,
            ONE_THREAD,
            self.local(dest),
            bits,
            bytes as u32,
            pe as i32
        )
    }

    /// `fetched` is 0 if the earlier value is not wanted.
    pub fn atomic(&self, dest: usize, atomic: RawAtomic, fetched: u64, pe: usize) -> Result<()> {
        let RawAtomic {
            op,
            width,
            operand,
            compare,
            order,
        } = atomic;
        run!(
            self,
            Atomic,
            ONE_THREAD,
            op as u32,
            width,
            self.local(dest),
            operand,
            compare,
            fetched,
            order as u32,
            pe as i32
        )
    }

    pub fn wait_all(
        &self,
        element: ElementType,
        variables: usize,
        count: usize,
        cmp: Cmp,
        bits: u64,
    ) -> Result<()> {
        run!(
            self,
            WaitAll,
            ONE_THREAD,
            element as u32,
            self.local(variables),
            count,
            cmp as u32,
            bits
        )
    }

    pub fn quiet(&self) -> Result<()> {
        run!(self, Quiet, ONE_THREAD)
    }

    /// Stores `number` in the `u32` at `answer`.
    pub fn probe(&self, answer: u64, number: u32) -> Result<()> {
        self.run(
            Builtin::Probe,
            ONE_THREAD,
            &[bytes_of(&answer), bytes_of(&number)],
        )
    }

    /// In strict mode, holds a stream until the courier has done that for its earlier kernels.
    pub fn catch_up(&self, verb: StrictVerb) -> Result<()> {
        if self.stream.is_none() || self.runtime.strict().is_none() {
            return Ok(());
        }
        run!(self, CatchUp, ONE_THREAD, verb as u32)
    }

    pub fn set_lock(&self, lock: usize) -> Result<()> {
        run!(self, SetLock, ONE_THREAD, self.local(lock))
    }

    /// `taken` receives a `u64`.
    pub fn try_lock(&self, lock: usize, taken: u64) -> Result<()> {
        run!(self, TryLock, ONE_THREAD, self.local(lock), taken)
    }

    pub fn clear_lock(&self, lock: usize) -> Result<()> {
        run!(self, ClearLock, ONE_THREAD, self.local(lock))
    }

    pub fn send(
        &self,
        mailbox: usize,
        source: u64,
        bytes: usize,
        sequence: u32,
        pe: usize,
    ) -> Result<()> {
        run!(
            self,
            Send,
            Self::grid(1, 1),
            self.local(mailbox),
            source,
            bytes,
            sequence,
            pe as i32
        )
    }

    pub fn receive(&self, dest: u64, mailbox: usize, bytes: usize, sequence: u32) -> Result<()> {
        run!(
            self,
            Receive,
            Self::grid(1, 1),
            dest,
            self.local(mailbox),
            bytes,
            sequence
        )
    }
}
