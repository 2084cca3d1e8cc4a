//! For a binding that works by address, or calls the device library by itself.

use rocshmem_abi::ContextData;
use rocshmem_net::StagingRing;

use super::{Extension, Local, Op, Span};
use crate::memory::Side;
use crate::{Context, LocalSlice, Operation, Pod, Result, Stream, Sym, SymSlice};

/// Addresses.
impl Extension {
    /// Where this PE's kernels find heap offset 0.
    pub fn heap_address(&self) -> u64 {
        self.0.memory.local(Side::Kernel, 0)
    }

    /// [`World::alloc_zeroed`](crate::World::alloc_zeroed) with an alignment.
    pub fn alloc_zeroed(&self, bytes: usize, alignment: usize) -> Result<Sym<u8>> {
        self.0
            .heap
            .allocate(bytes as u128, alignment, true)
            .map(Sym::new)
    }

    /// Those bytes, if they are all in the heap. An empty range may be anywhere.
    ///
    /// # Safety
    /// They stay allocated while the result, or work that it was given to, is in use.
    pub unsafe fn slice_at(&self, address: u64, bytes: usize) -> Option<SymSlice<'_, u8>> {
        let offset = match bytes {
            0 => 0,
            _ => address.checked_sub(self.heap_address())? as usize,
        };
        (self.0.memory.holds(offset, bytes)).then(|| SymSlice::new(&self.0.memory, offset, bytes))
    }

    /// Those bytes, in the heap or not, as the caller's side of a stream's calls. Work that is given
    /// the result uses [`Resource::at(address)`](super::Resource::at).
    ///
    /// # Safety
    /// This PE's kernels can read and write them while the result, or such work, is in use.
    pub unsafe fn local_slice(&self, address: u64, bytes: usize) -> LocalSlice<'_, u8> {
        // SAFETY: the caller keeps the bytes allocated.
        match unsafe { self.slice_at(address, bytes) } {
            Some(slice) => slice.into(),
            // SAFETY: the caller keeps the bytes allocated, and they are outside the heap.
            None => unsafe { self.plain_slice(address, bytes) },
        }
    }

    /// The same, which calls treat as outside the heap even if it is inside. So the members of a
    /// collective may give bytes at different offsets.
    ///
    /// # Safety
    /// As for [`local_slice`](Self::local_slice).
    pub unsafe fn plain_slice(&self, address: u64, bytes: usize) -> LocalSlice<'_, u8> {
        LocalSlice::outside(&self.0.memory, address, bytes)
    }

    /// Checks a slice for a `call` such as "put". Strict mode checks that it is in one allocation.
    pub fn span<T: Pod>(&self, call: &str, slice: SymSlice<'_, T>) -> Result<Span> {
        let span = slice.span(&self.0.memory, None)?;
        let strict = self.0.checks.strict();
        strict.map_or(Ok(()), |strict| strict.check_allocated(call, span))?;
        Ok(span)
    }

    /// The same slice, which calls refuse to use on any PE but `home`.
    pub fn only_on<T: Pod>(slice: SymSlice<'_, T>, home: usize) -> SymSlice<'_, T> {
        slice.only_on(home)
    }

    /// Those bytes as the caller's side of an operation, in whichever memory they are.
    ///
    /// # Safety
    /// As for [`Local::at`].
    pub unsafe fn local(&self, call: &str, address: u64, bytes: usize) -> Result<Local<'static>> {
        // SAFETY: the caller vouches for the bytes.
        unsafe {
            match self.slice_at(address, bytes) {
                Some(slice) => self.span(call, slice).map(Local::from),
                None => Ok(Local::at(
                    address,
                    bytes,
                    self.0.device.is_device_memory(address),
                )),
            }
        }
    }

    /// A member's number in the world.
    pub fn world_pe<I, N>(&self, context: &Context<I, N>, pe: usize) -> Result<usize> {
        context.world_pe(pe)
    }

    /// Does `op` as one of the context's calls, unless its two sides overlap.
    ///
    /// # Safety
    /// Its spans are this world's, its PE exists, and its sizes and alignments suit its kind: the
    /// two sides of a put or get are equally long, and an atomic's word is aligned.
    pub unsafe fn submit<I, N>(&self, context: &Context<I, N>, op: Op<'_>) -> Result<()> {
        op.check_apart(self.0.memory.my_pe())
            .and_then(|op| context.run(op))
    }

    /// The same in stream order. It is no collective.
    ///
    /// # Safety
    /// Also, the stream is this world's, and kernels can reach the caller's side until it has run.
    pub unsafe fn enqueue(&self, stream: &Stream, op: Op<'_>) -> Result<()> {
        op.check_apart(self.0.memory.my_pe())
            .and_then(|op| stream.run(op))
    }
}

/// Device code that the library has not loaded.
impl Extension {
    /// The bytes of the `rocshmem::Context<>` that a kernel receives.
    pub fn kernel_data<I, N>(&self, context: &Context<I, N>) -> ContextData {
        self.0.expect_foreign_kernels();
        context.data(Side::Kernel)
    }

    /// Stores those bytes at `address`, and updates them as the heap grows. A copy that is not bound
    /// stays valid too, but its calls take longer on memory that is newer than it is.
    ///
    /// # Safety
    /// Kernels find room for them there, until [`unbind`](Self::unbind) or finalize.
    pub unsafe fn bind<I, N>(&self, context: &Context<I, N>, address: u64) -> Result<()> {
        // SAFETY: the caller vouches for the address.
        unsafe {
            self.0
                .views
                .bind(Side::Kernel, address, self.kernel_data(context))
        }
    }

    /// Ends the updates at `address`, and waits for one that is on its way.
    pub fn unbind(&self, address: u64) {
        self.0.views.unbind(Side::Kernel, address);
    }

    /// [`bind`](Self::bind) for device code that is compiled for host threads. Its collectives count as the
    /// context's blocking ones, so the two must not overlap. On a device heap this does nothing.
    ///
    /// # Safety
    /// `dest` has room until finalize.
    pub unsafe fn bind_host<I, N>(
        &self,
        context: &Context<I, N>,
        dest: *mut ContextData,
    ) -> Result<()> {
        match self.0.memory.is_host_heap() {
            // SAFETY: the caller vouches for the address.
            true => unsafe {
                self.0
                    .views
                    .bind(Side::Host, dest as u64, context.data(Side::Host))
            },
            false => Ok(()),
        }
    }

    /// Wakes the proxy, if there is one. Device code that posts work cannot.
    #[inline]
    pub fn expect_traffic(&self) {
        self.0.paths.expect_traffic();
    }

    /// Waits a little after such code has made `polls` polls in vain. Where it must sleep, the
    /// proxy wakes it. The hook of [`interruptible`](Self::interruptible) gets its turn.
    pub fn back_off(&self, polls: u64) {
        rocshmem_bootstrap::interrupt::poll();
        match self.0.paths.network() {
            Some(network) => network.proxy().back_off(polls),
            None => rocshmem_device::cpu::back_off(polls),
        }
    }

    /// Lets such code post transfers from the [`staging_ring`](Self::staging_ring) without a bounce
    /// copy, and over TCP from and to any host memory. True in the second case.
    ///
    /// # Safety
    /// It is called once, before any such code runs. The proxy may use the local side of a transfer
    /// until that is complete, or the process ends if the job fails.
    pub unsafe fn register_host_memory(&self) -> Result<bool> {
        let network = self.0.paths.network();
        // SAFETY: the caller vouches for the local sides.
        network.map_or(Ok(false), |network| unsafe {
            network.register_host_memory()
        })
    }

    /// Memory in which such code can leave the data of a call that returns before it is complete.
    /// `None` without a network.
    #[inline]
    pub fn staging_ring(&self) -> Option<&StagingRing> {
        Some(self.0.paths.network()?.proxy().ring_for_queues())
    }

    /// Counts a collective that host code is about to run, so that it can be told from a peer's
    /// allocation or split.
    #[inline]
    pub fn enter_collective<I, N>(context: &Context<I, N>) {
        context.runtime.enter_collective(&context.team);
    }

    /// Shows an operation that host code is about to do to statistics, the trace and strict mode.
    /// True if strict mode has taken it over. Equal `context` numbers share their fences and quiets, and the
    /// default context's is 0. With all three off there is no need to call this.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit).
    pub unsafe fn intercept(&self, context: u64, op: &Op<'_>) -> Result<bool> {
        self.0.describe_call(|details| details.add_op(op));
        self.0.checks.on_host(context, op)
    }

    /// The same for a call that no [`Op`] describes, and that strict mode cannot hold.
    pub fn pass(&self, context: u64, operation: Operation, pe: usize, bytes: usize) -> Result<()> {
        self.check_pe(pe)?;
        self.0
            .describe_call(|details| details.add(operation, pe, bytes));
        self.0
            .checks
            .counters()
            .inspect(|counters| counters.add(operation, pe, bytes));
        (self.0.checks.strict()).map_or(Ok(()), |strict| strict.settle(context, None, pe))
    }

    /// Shows the trace that host code is about to wait for these words, or to test them.
    pub fn note_wait(&self, words: Span) {
        (self.0).describe_call(|details| details.add_wait(words.offset as u64, words.bytes));
    }

    /// Tells strict mode that the program has a pointer to a peer's memory.
    pub fn expect_stores(&self) -> Result<()> {
        (self.0.checks.strict()).map_or(Ok(()), |strict| strict.expect_stores())
    }

    /// Delivers all that strict mode holds, for every context.
    pub fn deliver_everything(&self) -> Result<()> {
        self.0.checks.deliver_everything()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::ext::{Kind, Local, Op, Span};
    use crate::settings::DeviceChoice;
    use crate::{Builder, Cmp, Result};

    #[test]
    fn a_panic_of_the_strict_thread_ends_a_wait_with_the_cause() -> Result<()> {
        let builder = Builder::new().settings(|settings| {
            (settings.check, settings.device) = (true, DeviceChoice::Cpu);
            settings.timeout = Some(Duration::from_secs(20));
        });
        let world = builder.init()?;
        let word = world.alloc_zeroed::<u64>(1)?;
        // No public call can make a put that lies outside the heap.
        world.run(Op::new(
            Kind::Put(None),
            Span::untracked(1 << 60, 1),
            0,
            Local::source(&[1_u8]),
        ))?;
        let error = world.wait_until(&word, Cmp::Eq, 1).unwrap_err().to_string();
        assert!(
            error.contains("the strict thread panicked: assertion failed"),
            "{error}"
        );
        Ok(())
    }
}
