//! What the runtime needs from a back end. Every object may be used from any thread, keeps alive
//! what it depends on, and leaves the calling thread's current device as it found it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use rocshmem_abi::{KernelCall, WordAccess};

use crate::{Backend, Dim3, HeapLayout, Heaps, NicAccess, Result};

/// The entry to a back end.
pub trait Driver: Sync {
    /// The names of its devices, by ordinal. Never empty.
    ///
    /// # Errors
    /// Why there are none.
    fn devices(&self) -> Result<Vec<String>>;

    /// Each one's [`DeviceInfo::id`], without opening it.
    fn ids(&self) -> Result<Vec<String>> {
        self.devices()
    }

    /// The device that the program has made current on this thread, if any.
    fn chosen(&self) -> Option<Choice>;

    /// Opens a device. `cpu_wave_size` matters to the CPU back end only.
    fn open(&self, choice: Choice, cpu_wave_size: u32) -> Result<Arc<dyn Device>>;
}

/// Which device to open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// Its index in [`Driver::devices`].
    pub ordinal: usize,
    /// The program's own context there, on a back end that has contexts.
    pub(crate) context: Option<usize>,
    /// For testing: the CPU back end acts as a GPU does, with streams that [share
    /// queues](Device::shares_queues).
    pub plays_gpu: bool,
}

impl Choice {
    /// The device of that index, with the context that its vendor's runtime uses.
    pub fn ordinal(ordinal: usize) -> Self {
        Self {
            ordinal,
            context: None,
            plays_gpu: false,
        }
    }
}

/// Facts about an open device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// Its back end.
    pub backend: Backend,
    /// Its index in that back end.
    pub ordinal: usize,
    /// Its product name.
    pub name: String,
    /// Its instruction set as compilers name it, such as `sm_90`, `gfx942` or `x86_64`.
    pub architecture: String,
    /// Equal in all processes of a host that use this device, whatever its ordinal there.
    pub id: String,
    /// Threads in a wave.
    pub wave_size: u32,
    /// The multiprocessors that this process may use.
    pub multiprocessors: u32,
    /// The percentage of the whole device that those are.
    pub percentage: u32,
    /// Ticks a second of the clock that kernels read.
    pub clock_hz: u64,
    /// Whether its atomics on host memory are atomic against the CPU's.
    pub host_atomics: bool,
}

/// A device, opened in this process.
pub trait Device: Send + Sync {
    /// Facts about it.
    fn info(&self) -> &DeviceInfo;

    /// Makes it this thread's device, for the program's own calls to the vendor's runtime.
    fn make_current(&self) -> Result<()>;

    /// Whether its atomics on the memory of device `id` are atomic against that device's.
    ///
    /// # Errors
    /// It cannot reach that memory at all.
    fn peer_atomics(&self, id: &str) -> Result<bool>;

    /// Whether processes that share it are known to take turns, and not to run at once.
    fn is_time_sliced(&self) -> bool {
        false
    }

    /// Private device memory, with arbitrary contents.
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Region>>;

    /// The same, for memory that the host writes while kernels read it. It may take 2 MiB or more.
    fn allocate_coherent(&self, bytes: usize) -> Result<Box<dyn Region>> {
        self.allocate(bytes)
    }

    /// Lets kernels reach host memory, coherently, until the result is dropped.
    ///
    /// # Safety
    /// The range is whole pages, and stays mapped that long.
    unsafe fn register_host(&self, address: u64, bytes: usize) -> Result<Box<dyn Region>>;

    /// Reserves addresses for heaps in its memory.
    fn create_heaps(&self, layout: HeapLayout) -> Result<Box<dyn Heaps>>;

    /// The bytes of its memory, if its heaps take that only as pieces are committed. Otherwise they
    /// take all of their capacity at once.
    fn growth_limit(&self) -> Option<usize> {
        None
    }

    /// What a NIC needs of it. `None` if its memory is the host's.
    fn nic_access(&self) -> Option<&dyn NicAccess>;

    /// A stream that does not synchronize with the vendor's default stream.
    fn create_stream(&self) -> Result<Box<dyn Stream>>;

    /// A stream for the library's own work, which must not queue behind the program's kernels. See
    /// [`shares_queues`](Self::shares_queues).
    fn create_stream_for(&self, _duty: Duty) -> Result<Box<dyn Stream>> {
        self.create_stream()
    }

    /// Whether the program's work can hold up a stream for [`Duty::HostCalls`] all the same.
    fn shares_queues(&self) -> bool {
        false
    }

    /// On a device that [shares queues](Self::shares_queues), another way to it, whose streams the
    /// program cannot hold up. It reaches the same heaps and
    /// [coherent memory](Self::allocate_coherent), and loads kernels of its own.
    ///
    /// # Errors
    /// The driver has no room for one.
    fn bypass(&self) -> Result<Arc<dyn Device>> {
        Err(crate::Error("this device needs no bypass".into()))
    }

    /// Whether `address` is in memory of a GPU, which the host cannot dereference.
    fn is_device_memory(&self, _address: u64) -> bool {
        false
    }

    /// Whether the program's default stream has work, or would have to wait for a capture.
    /// Only a device whose heaps can shrink need know.
    fn is_default_stream_busy(&self) -> bool {
        false
    }

    /// Whether the first launch of one of the program's kernels may wait for those that are running.
    fn loads_kernels_lazily(&self) -> bool {
        false
    }

    /// Wraps a stream of the program's, without owning it.
    ///
    /// # Safety
    /// `raw` is a stream of this device, and outlives the result.
    unsafe fn adopt_stream(&self, raw: usize) -> Result<Box<dyn Stream>>;

    /// Loads compiled code.
    ///
    /// # Safety
    /// `code` is a compiler's output for this back end. Loading may run it.
    unsafe fn load(&self, code: &[u8]) -> Result<Box<dyn Module>>;

    /// Makes the streams that are created from now on run threads and blocks in orders that `seed`
    /// decides, on a back end that has a say in that.
    fn shuffle_threads(&self, _seed: u64) {}

    /// Tells it the number of its PE, for a back end that reports a kernel's crash itself.
    fn name_pe(&self, _pe: usize) {}

    /// An entry for each running block of the program's kernels, on a back end that can tell.
    fn running_kernels(&self) -> Option<Vec<RunningKernel>> {
        None
    }

    /// The panic of a thread that the back end runs work on. It is asked often, because the program
    /// may be waiting for that work without synchronizing.
    fn panic(&self) -> Option<crate::Error> {
        None
    }

    /// Waits for work that the program has started behind the library's back.
    fn synchronize(&self) -> Result<()>;
}

/// A kernel, as one of its running blocks shows it.
#[derive(Clone, Debug)]
pub struct RunningKernel {
    /// Its name.
    pub name: Arc<str>,
    /// The blocks in its grid.
    pub blocks: u64,
    /// How many of them run at once.
    pub resident_blocks: u32,
    /// That block.
    pub block: Dim3,
    /// The block's thread that ran last.
    pub thread: Dim3,
    /// For how long the callers of [`Device::running_kernels`] have seen no thread of the block end,
    /// reach a barrier or wait in the library.
    pub in_own_code: Duration,
}

/// What the library keeps a stream for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// A host thread's blocking calls, whose kernels may wait for peers.
    HostCalls,
    /// The copies and stores of peers' requests, which wait for nobody. They go through the
    /// [bypass](Device::bypass), if there is one.
    Serving,
    /// Kernels that serve peers sooner, but may never start. Neither a launch nor `is_idle` waits for
    /// the driver, and the stream takes nothing but kernels.
    OptionalKernels,
}

/// Memory that kernels can reach until this is dropped.
pub trait Region: Send + Sync {
    /// Its address in kernels.
    fn address(&self) -> u64;
}

/// A store of an aligned word of device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Store {
    /// The word's address.
    pub address: u64,
    /// Its size in bytes: 1, 2, 4 or 8.
    pub width: usize,
    /// Its new value.
    pub bits: u64,
}

impl From<&Store> for WordAccess {
    fn from(store: &Store) -> Self {
        Self {
            address_width: store.address << 8 | store.width as u64,
            value: store.bits,
        }
    }
}

/// An ordered queue of work. Dropping an owned one waits for that work.
pub trait Stream: Any + Send + Sync {
    /// Queues a copy between any two kinds of memory.
    ///
    /// # Safety
    /// Both ranges stay valid until the stream has been synchronized, and do not overlap.
    unsafe fn copy(&self, dest: u64, source: u64, bytes: usize) -> Result<()>;

    /// The same to or from the host. In a [bypass](Device::bypass) it needs no multiprocessor.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy). One range is host memory, which is ready at the call.
    unsafe fn copy_by_engine(&self, dest: u64, source: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller keeps both ranges valid and apart.
        unsafe { self.copy(dest, source, bytes) }
    }

    /// Queues stores of 4 or 8 bytes, which land in order, sooner than copies would, and without
    /// room for a kernel. Returns false, with none queued, if the device has no such thing.
    ///
    /// # Safety
    /// The words are in a heap, and stay valid until the stream has been synchronized.
    unsafe fn store(&self, _stores: &[Store]) -> Result<bool> {
        Ok(false)
    }

    /// Queues a fill with zeros.
    ///
    /// # Safety
    /// The range stays valid until the stream has been synchronized.
    unsafe fn zero(&self, dest: u64, bytes: usize) -> Result<()>;

    /// Queues a kernel. Each argument's bytes are copied before the call returns.
    ///
    /// # Safety
    /// The kernel is this device's, the arguments match it, and running it is sound.
    unsafe fn launch(&self, kernel: &dyn Kernel, shape: &Shape, arguments: &[&[u8]]) -> Result<()>;

    /// The same, but the kernel may start while the stream's last is still ending.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch). The kernel calls `vendor::await_earlier_kernels` before it
    /// touches memory that an earlier one writes, or writes any that it reads.
    unsafe fn launch_early(
        &self,
        kernel: &dyn Kernel,
        shape: &Shape,
        arguments: &[&[u8]],
    ) -> Result<()> {
        // SAFETY: the caller vouches for the launch.
        unsafe { self.launch(kernel, shape, arguments) }
    }

    /// An event for this stream and the device's others.
    fn create_event(&self) -> Result<Box<dyn Event>>;

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()>;

    /// Whether all queued work is known to be done. False while a graph is being captured.
    fn is_idle(&self) -> bool;

    /// The vendor's handle; 0 on the CPU.
    fn raw(&self) -> usize;

    /// A number that no other stream has had, if the driver has one. It is not being captured.
    fn identity(&self) -> Option<u64> {
        None
    }

    /// Holds the stream until a word of 8 bytes is `least` or more. It takes no multiprocessor.
    ///
    /// # Errors
    /// The device's streams have no [`identity`](Self::identity).
    ///
    /// # Safety
    /// The word is aligned, and stays valid until the stream has been synchronized.
    unsafe fn await_word(&self, _address: u64, _least: u64) -> Result<()> {
        Err(crate::Error(
            "this device's streams cannot wait for a word".into(),
        ))
    }
}

impl dyn Stream {
    /// Queues a built-in kernel.
    ///
    /// # Safety
    /// `kernel` is the one that `call` is for, and the memory that it is given outlives it.
    pub unsafe fn call(
        &self,
        kernel: &dyn Kernel,
        shape: Shape,
        call: impl KernelCall,
    ) -> Result<()> {
        // SAFETY: the call's type gives the kernel's parameters.
        call.with_arguments(|arguments| unsafe { self.launch(kernel, &shape, arguments) })
    }
}

/// A point in a stream's work. Its streams are those of the device that made it.
pub trait Event: Send + Sync {
    /// Moves the point to after the work that `stream` has now.
    fn record(&self, stream: &dyn Stream) -> Result<()>;

    /// Holds `stream` until the last record has happened. It does nothing before the first.
    fn hold(&self, stream: &dyn Stream) -> Result<()>;

    /// Whether the last record, if any, has happened.
    ///
    /// # Errors
    /// A graph has captured that record.
    fn has_happened(&self) -> Result<bool>;

    /// The number of the graph capture that `stream` is in, if any.
    fn capture_of(&self, _stream: &dyn Stream) -> Result<Option<u64>> {
        Ok(None)
    }

    /// As [`hold`](Self::hold), for every launch of the graph that `stream` is capturing.
    fn hold_launches(&self, _stream: &dyn Stream) -> Result<()> {
        Ok(())
    }

    /// Makes every launch of that graph record this event, after what `stream` has captured so
    /// far. One `node` does that for the whole capture, and is made on the first call. Each call's
    /// work follows that of the one before.
    fn record_in_launches(&self, _stream: &dyn Stream, _node: &mut Option<usize>) -> Result<()> {
        Ok(())
    }
}

/// Loaded code.
pub trait Module: Send + Sync {
    /// A kernel, loaded now, so that its first launch cannot block behind a spinning one.
    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>>;

    /// The address of a `__constant__` variable.
    fn variable(&self, name: &str) -> Result<u64>;
}

/// A kernel of a [`Module`].
pub trait Kernel: Any + Send + Sync {
    /// How many blocks of that shape one multiprocessor can hold; 0 if they cannot be launched.
    fn blocks_per_multiprocessor(&self, shape: &Shape) -> Result<u32>;

    /// The size of each parameter, where the back end can tell.
    fn parameter_sizes(&self) -> Option<&[usize]>;
}

/// The grid of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Blocks in the grid.
    pub blocks: Dim3,
    /// Threads in a block.
    pub threads: Dim3,
    /// Bytes of dynamic shared memory for each block.
    pub shared_bytes: u32,
}

impl Shape {
    /// A one-dimensional grid.
    pub const fn new(blocks: u32, threads: u32) -> Self {
        Self::new_3d([blocks, 1, 1], [threads, 1, 1])
    }

    /// A three-dimensional grid.
    pub const fn new_3d(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self {
            blocks: Dim3 {
                x: blocks[0],
                y: blocks[1],
                z: blocks[2],
            },
            threads: Dim3 {
                x: threads[0],
                y: threads[1],
                z: threads[2],
            },
            shared_bytes: 0,
        }
    }

    /// The same with dynamic shared memory.
    #[must_use]
    pub const fn with_shared_bytes(mut self, bytes: u32) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// The number of blocks.
    pub fn block_count(&self) -> u64 {
        volume(self.blocks)
    }

    /// The number of threads in a block.
    pub fn block_threads(&self) -> u64 {
        volume(self.threads)
    }
}

fn volume(extent: Dim3) -> u64 {
    (u64::from(extent.x) * u64::from(extent.y)).saturating_mul(extent.z.into())
}
