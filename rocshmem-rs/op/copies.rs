//! The host's puts and gets: by its own stores, by a copy engine, or through the proxy.

use std::slice;

use rocshmem_device::access::{SCRATCH_BYTES, Work, copy_shared};

use super::paths::in_parts;
use super::{Kind, Local, Op, Paths, Start, Way};
use crate::sym::Span;
use crate::{Result, Strides};

/// What goes through host memory at a time, where nothing can copy it in one step.
const STAGED_BYTES: usize = 4 << 20;

impl Paths {
    /// Copies through host memory, which needs no room on a GPU.
    pub fn staged(&self, way: Way, op: Op<'_>) -> Result<()> {
        if let Start::Host(_) = op.local.start {
            return self.copy(way, op);
        }
        let mut stage = vec![0_u8; op.local.bytes.min(STAGED_BYTES)];
        in_parts(op.local.bytes, STAGED_BYTES, |at, bytes| {
            let (own, stage) = (op.local.part(at, bytes), &mut stage[..bytes]);
            let remote = op.remote.part(at, bytes);
            if way == Way::Put {
                self.copy_local(Way::Get, own, stage)?;
            }
            self.copy(way, Op::new(op.kind, remote, op.pe, Local::dest(stage)))?;
            if way == Way::Get {
                self.copy_local(Way::Put, own, stage)?;
            }
            Ok(())
        })
    }

    /// Puts `bytes` into all of `local`, or gets them from there.
    pub fn copy_local(&self, way: Way, local: Local<'_>, bytes: &mut [u8]) -> Result<()> {
        assert_eq!(local.bytes, bytes.len());
        let host = bytes.as_mut_ptr() as u64;
        match local.start {
            Start::Heap(_, offset) => {
                let span = Span::untracked(offset, local.bytes);
                self.copy(
                    way,
                    Op::new(Kind::Get, span, self.memory.my_pe(), Local::dest(bytes)),
                )
            }
            // SAFETY: a `Local` vouches for its bytes, and the slice has as many.
            Start::Host(address) => unsafe {
                self.copy_mapped(way, address, host, local.bytes, true)
            },
            // SAFETY: a `Local` vouches for a device's bytes too.
            Start::Device(address) => unsafe {
                self.copy_mapped(way, address, host, local.bytes, false)
            },
        }
    }

    /// Copies between `op.remote` and `op.local`.
    pub(super) fn copy(&self, way: Way, op: Op<'_>) -> Result<()> {
        let (memory, offset, bytes) = (&self.memory, op.remote.offset, op.local.bytes);
        assert!(memory.holds(offset, bytes));
        if bytes == 0 {
            return self.monitor.check();
        }
        if let Some(peer) = self.proxied(op.pe) {
            return peer.copy(way, op);
        }
        let (is_direct, remote) = (memory.is_host_heap(), memory.heap(op.pe).plus(offset));
        let side = memory.heap_side();
        // SAFETY: the remote range is in a mapped heap, to which safe code has no references, and a
        // `Local` vouches for the other.
        unsafe {
            let (local, work) = match op.local.start {
                Start::Host(host) => {
                    return self.copy_mapped(way, side.of(remote), host, bytes, is_direct);
                }
                Start::Heap(_, own) if is_direct => {
                    return self.copy_mapped(
                        way,
                        remote.host,
                        memory.local(side, own),
                        bytes,
                        true,
                    );
                }
                Start::Heap(_, own) => (memory.local(side, own), Work::Kernels),
                Start::Device(address) if is_direct => (address, Work::Either),
                Start::Device(address) => (address, Work::Kernels),
            };
            let (to, from) = ends(way, remote.kernel, local);
            self.on_device(|calls| calls.run(work, |stream| stream.copy(to, from, bytes)))
        }
    }

    /// Copies between `far`, which the host can address if it `is_direct`, and host memory.
    ///
    /// # Safety
    /// Both ranges are valid, and apart.
    #[inline]
    unsafe fn copy_mapped(
        &self,
        way: Way,
        far: u64,
        host: u64,
        bytes: usize,
        is_direct: bool,
    ) -> Result<()> {
        let (to, from) = ends(way, far, host);
        // SAFETY: the caller vouches for both ranges.
        self.on_device(|calls| unsafe {
            match way {
                _ if is_direct || bytes == 0 => copy_shared(to, from, bytes),
                Way::Put => calls.upload(to, slice::from_raw_parts(from as _, bytes))?,
                Way::Get => calls.download(slice::from_raw_parts_mut(to as _, bytes), from)?,
            }
            Ok(())
        })
    }

    /// Packs as many runs as fit the scratch memory, and lets a kernel or the proxy spread or gather
    /// them.
    pub(super) fn strided(&self, op: Op<'_>, way: Way, strides: Strides) -> Result<()> {
        let run = strides.block;
        in_parts(
            strides.count,
            (SCRATCH_BYTES / run).max(1),
            |first, count| {
                let batch = op.runs(way, strides, first, count);
                if count == 1 {
                    return self.copy(way, batch);
                }
                let mut packing = Strides { count, ..strides };
                let local_stride = match way {
                    Way::Put => &mut packing.source,
                    Way::Get => &mut packing.dest,
                };
                let stride = std::mem::replace(local_stride, run);
                let (kind, mut packed) = (Kind::Strided(way, packing), vec![0_u8; count * run]);
                let each_run = |way, packed: &mut [u8]| {
                    let mut runs = packed.chunks_mut(run).zip((0..).step_by(stride));
                    runs.try_for_each(|(bytes, at)| {
                        self.copy_local(way, batch.local.part(at, run), bytes)
                    })
                };
                if way == Way::Put {
                    each_run(Way::Get, &mut packed)?;
                }
                match self.proxied(op.pe) {
                    Some(peer) => peer.runs(way, &batch, packing, &mut packed)?,
                    None => self.run_kernels(Op::new(
                        kind,
                        batch.remote,
                        op.pe,
                        Local::dest(&mut packed),
                    ))?,
                }
                if way == Way::Get {
                    each_run(Way::Put, &mut packed)?;
                }
                Ok(())
            },
        )
    }
}

/// The destination and the source.
fn ends(way: Way, remote: u64, local: u64) -> (u64, u64) {
    match way {
        Way::Put => (remote, local),
        Way::Get => (local, remote),
    }
}
