//! The host's puts, gets and atomics to a PE that is not mapped. They go to the proxy as one
//! sequence, which keeps atomics on a word in order, and none needs a kernel. Only a call that
//! returns data waits for the peer.

use std::slice;

use rocshmem_abi::Order;
use rocshmem_net::{Atomic, Proxy};

use super::{Kind, Op, Paths, Start, Way};
use crate::atomic::RawAtomic;
use crate::network::Network;
use crate::{Result, Strides};

/// A blocking put from a registered buffer must wait for its peer. For fewer bytes a copy is sooner.
const LEAST_IN_PLACE: usize = 64 << 10;

pub(crate) struct Proxied<'a> {
    pub(super) paths: &'a Paths,
    pub(super) network: &'a Network,
}

fn for_network(atomic: RawAtomic) -> Atomic {
    Atomic {
        op: atomic.op,
        width: atomic.width,
        operand: atomic.operand,
        compare: atomic.compare,
    }
}

impl Proxied<'_> {
    /// Starts an operation. If it releases, the caller has fenced its earlier ones.
    pub fn run(&self, op: Op<'_>) -> Result<()> {
        let (network, pe) = (self.network, op.pe);
        if op.releases() {
            network.call(|proxy, wait| proxy.quiet_except(pe, wait))?;
        }
        match op.kind {
            Kind::Put(Some((word, signal))) => {
                self.paths.copy(Way::Put, op)?;
                let (word, signal) = (network.in_heap(word.offset), for_network(signal));
                network.call(|proxy, wait| proxy.update(pe, word, signal, true, wait))
            }
            Kind::Atomic(atomic) => self.atomic(op, atomic),
            _ => self.paths.run(op),
        }
    }

    /// Copies between `op.remote` and `op.local`: in place if that is in the heap or in a registered
    /// buffer, and otherwise through host memory.
    pub(super) fn copy(&self, way: Way, op: Op<'_>) -> Result<()> {
        let (network, pe, bytes) = (self.network, op.pe, op.local.bytes);
        let remote = network.in_heap(op.remote.offset);
        let in_place = match op.local.start {
            Start::Heap(_, own) => Some(network.in_heap(own)),
            _ if op.is_blocking && bytes < LEAST_IN_PLACE => None,
            Start::Host(own) | Start::Device(own) => network.proxy().find_buffer(own, bytes),
        };
        if let Some(local) = in_place {
            network.call(|proxy, wait| proxy.transfer(way, pe, [remote, local], bytes, wait))?;
            return match op.is_blocking {
                true => network.call(Proxy::quiet),
                false => Ok(()),
            };
        }
        let Start::Host(own) = op.local.start else {
            return self.paths.staged(way, op);
        };
        // SAFETY: a `Local` vouches for its bytes, and for writing them in a get.
        network.call(|proxy, wait| unsafe {
            match way {
                Way::Put => proxy.write(pe, remote, slice::from_raw_parts(own as _, bytes), wait),
                Way::Get => {
                    proxy.read(pe, remote, slice::from_raw_parts_mut(own as _, bytes), wait)
                }
            }
        })
    }

    fn atomic(&self, op: Op<'_>, atomic: RawAtomic) -> Result<()> {
        let acquires = !matches!(atomic.order, Order::Relaxed | Order::Release);
        let (network, memory) = (self.network, &self.paths.memory);
        let (pe, word, atomic) = (
            op.pe,
            network.in_heap(op.remote.offset),
            for_network(atomic),
        );
        match op.local.start {
            _ if op.local.bytes == 0 && !acquires => {
                network.call(|proxy, wait| proxy.update(pe, word, atomic, false, wait))
            }
            Start::Heap(_, offset) if !op.is_blocking && !acquires => {
                let dest = memory.local(memory.heap_side(), offset);
                // SAFETY: an atomic's `Local` is an aligned word, and this one is in the heap. A
                // quiet precedes the removal of a piece, and a device heap has a copier.
                network.call(|proxy, wait| unsafe {
                    proxy.atomic_into(pe, word, atomic, dest, !memory.is_host_heap(), wait)
                })
            }
            _ => {
                let earlier = network.call(|proxy, wait| proxy.atomic(pe, word, atomic, wait))?;
                let earlier = &mut earlier.to_le_bytes()[..op.local.bytes];
                self.paths.copy_local(Way::Put, op.local, earlier)
            }
        }
    }

    /// Starts to spread `packed` over the remote runs of `op`, or fills it from them.
    pub(super) fn runs(
        &self,
        way: Way,
        op: &Op<'_>,
        strides: Strides,
        packed: &mut [u8],
    ) -> Result<()> {
        let (network, pe, run) = (self.network, op.pe, strides.block);
        let first = network.in_heap(op.remote.offset);
        if way == Way::Get {
            let layout = [strides.source, run];
            return network.call(|proxy, wait| proxy.read_runs(pe, first, layout, packed, wait));
        }
        for (bytes, at) in packed.chunks(run).zip((0..).step_by(strides.dest)) {
            network.call(|proxy, wait| proxy.write(pe, first.plus(at), bytes, wait))?;
        }
        Ok(())
    }
}
