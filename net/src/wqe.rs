//! Reads a WQE as strictly as a NIC would.

use rocshmem_abi::*;

use crate::{Atomic, Inline, Location, Op, Regions, Request, Way};

/// Local and remote keys differ, as on a real NIC, so that a mix-up is caught.
const FIRST_LOCAL_KEY: u32 = 0x1000;
const FIRST_REMOTE_KEY: u32 = 0x2000;
pub(crate) const HEAP_RKEY: u32 = FIRST_REMOTE_KEY + REGION_HEAP;
const SEGMENT: usize = 16;

/// On a proxied queue a key names a whole region, and an address is an offset in it.
pub(crate) fn local_key(region: usize) -> u32 {
    FIRST_LOCAL_KEY + region as u32
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Decoded {
    pub request: Request,
    pub is_signalled: bool,
    /// The NIC's writes must be flushed before it completes.
    pub flushes: bool,
}

type Parsed<T> = Result<T, &'static str>;

/// The WQE that must be number `index` of queue `queue`, or what is wrong with it.
pub(crate) fn decode(entry: &Wqe, index: u32, queue: u32, regions: &Regions) -> Parsed<Decoded> {
    let [index_opcode, queue_segments, flags] =
        [entry.index_opcode, entry.queue_segments, entry.flags].map(u32::from_be);
    if index_opcode >> 8 != index & 0xffff || queue_segments >> 8 != queue {
        return Err("it bears another index or queue number");
    }
    let body: &[u8] = bytemuck::cast_slice(&entry.segments);
    let segments = (queue_segments & 0xff) as usize;
    let body = segments
        .checked_sub(1)
        .and_then(|count| body.get(..count * SEGMENT));
    let body = Body {
        bytes: body.ok_or("it has too many segments, or none")?,
        regions,
    };
    let opcode = index_opcode & 0xff;
    let op = match (opcode, segments) {
        // An empty write carries a fence.
        (OPCODE_NOP, 1) | (OPCODE_WRITE, 2) => Op::Nop,
        (OPCODE_WRITE, 3..) if body.word(SEGMENT) & INLINE_FLAG != 0 => body.inline_write()?,
        (OPCODE_WRITE | OPCODE_READ, 3) => body.transfer(opcode)?,
        (OPCODE_FETCH_ADD, 4) => body.nic_atomic(AtomicOp::Add)?,
        (OPCODE_COMPARE_SWAP, 4) => body.nic_atomic(AtomicOp::CompareSwap)?,
        (OPCODE_SEND, 4) => body.command()?,
        _ => return Err("its opcode is unknown, or does not fit its size"),
    };
    Ok(Decoded {
        request: Request {
            op,
            fenced: flags & WQE_FENCED != 0,
            awaited: !matches!(op, Op::WriteInline { .. } | Op::Atomic { result: None, .. }),
        },
        is_signalled: flags & WQE_SIGNALLED != 0,
        flushes: opcode == OPCODE_SEND && op == Op::Nop,
    })
}

/// The segments after the control segment.
struct Body<'a> {
    bytes: &'a [u8],
    regions: &'a Regions,
}

impl Body<'_> {
    fn word(&self, at: usize) -> u32 {
        u32::from_be(bytemuck::pod_read_unaligned(&self.bytes[at..at + 4]))
    }

    fn long(&self, at: usize) -> u64 {
        u64::from_be(bytemuck::pod_read_unaligned(&self.bytes[at..at + 8]))
    }

    fn remote(&self, bytes: usize) -> Parsed<Location> {
        let remote = Location {
            region: self.word(8).wrapping_sub(FIRST_REMOTE_KEY),
            offset: self.long(0),
        };
        let fits = self.regions.shares(remote, bytes);
        fits.then_some(remote)
            .ok_or("its remote range is not symmetric memory")
    }

    fn data(&self, at: usize) -> Parsed<(Location, usize)> {
        let bytes = self.word(at);
        let local = Location {
            region: self.word(at + 4).wrapping_sub(FIRST_LOCAL_KEY),
            offset: self.long(at + 8),
        };
        let fits = bytes <= LARGEST_TRANSFER && self.regions.local(local, bytes as usize).is_some();
        fits.then_some((local, bytes as usize))
            .ok_or("its local range is not registered")
    }

    fn inline(&self, at: usize) -> Parsed<&[u8]> {
        let bytes = (self.word(at) ^ INLINE_FLAG) as usize;
        self.bytes[at + 4..]
            .get(..bytes)
            .ok_or("its inline data overrun it")
    }

    fn inline_write(&self) -> Parsed<Op> {
        let bytes = self.inline(SEGMENT)?;
        Ok(Op::WriteInline {
            remote: self.remote(bytes.len())?,
            payload: Inline::new(bytes).expect("an entry has room for no more"),
        })
    }

    fn transfer(&self, opcode: u32) -> Parsed<Op> {
        let (local, bytes) = self.data(SEGMENT)?;
        let remote = self.remote(bytes)?;
        let way = if opcode == OPCODE_WRITE {
            Way::Put
        } else {
            Way::Get
        };
        Ok(way.op(remote, local, bytes))
    }

    fn nic_atomic(&self, op: AtomicOp) -> Parsed<Op> {
        let (result, width) = self.data(2 * SEGMENT)?;
        if width != size_of::<u64>() {
            return Err("its atomic is not of 8 bytes");
        }
        let atomic = Atomic {
            op,
            width,
            operand: self.long(SEGMENT),
            compare: self.long(SEGMENT + 8),
        };
        self.atomic(self.remote(width)?, atomic, result)
    }

    fn command(&self) -> Parsed<Op> {
        let command: ProxyCommand =
            bytemuck::try_pod_read_unaligned(self.inline(0)?).or(Err("it sends no command"))?;
        if command.op == COMMAND_FLUSH {
            return Ok(Op::Nop);
        }
        let atomic = Atomic {
            op: AtomicOp::from_code(command.op).ok_or("its atomic is unknown")?,
            width: command.width as usize,
            operand: command.operand,
            compare: command.compare,
        };
        let remote = Location {
            region: command.region,
            offset: command.offset,
        };
        let result = Location {
            region: REGION_BOUNCE,
            offset: command.result.into(),
        };
        self.atomic(remote, atomic, result)
    }

    fn atomic(&self, remote: Location, atomic: Atomic, result: Location) -> Parsed<Op> {
        let has_result = result.region == REGION_BOUNCE
            && result.offset.is_multiple_of(8)
            && self.regions.local(result, 8).is_some();
        if !has_result || !self.regions.shares_word(remote, atomic.width) {
            return Err("its atomic's word or result is misplaced");
        }
        Ok(Op::Atomic {
            remote,
            atomic,
            result: (result.offset != 0).then_some(result),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SIZES: [usize; 2] = [64, 32];

    /// Words that get past the first checks often enough to reach the later ones.
    fn word() -> impl Strategy<Value = u32> {
        prop_oneof![
            8 => Just(0),
            6 => (0..10_u32).prop_map(|words| (words * 8).to_be()),
            3 => (0..4_u32).prop_map(|region| (FIRST_LOCAL_KEY + region).to_be()),
            3 => (0..4_u32).prop_map(|region| (FIRST_REMOTE_KEY + region).to_be()),
            3 => (0..48_u32).prop_map(|bytes| (INLINE_FLAG | bytes).to_be()),
            1 => any::<u32>(),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4096))]

        #[test]
        fn no_entry_names_memory_outside_its_regions(
            opcode in prop::sample::select(&[0, 8, 8, 0xa, 0x10, 0x11, 0x12, 0x13_u32][..]),
            count in 0..6_u32,
            key in 0..3_u32,
            mut segments in prop::array::uniform12(word()),
        ) {
            segments[2] = (FIRST_REMOTE_KEY + key).to_be();
            let entry = Wqe {
                index_opcode: opcode.to_be(),
                queue_segments: count.to_be(),
                segments,
                ..Wqe::default()
            };
            let regions = Regions::of_sizes(std::slice::from_ref(&(0..SIZES[0])), SIZES[1]);
            let (remote, bytes, local) = match decode(&entry, 0, 0, &regions).map(|it| it.request.op) {
                Err(_) | Ok(Op::Nop) => return Ok(()),
                Ok(Op::WriteInline { remote, payload }) => (remote, payload.bytes().len(), None),
                Ok(Op::Write { remote, local, bytes } | Op::Read { remote, local, bytes }) => {
                    (remote, bytes, Some(local))
                }
                Ok(Op::Atomic { remote, atomic, result }) => (remote, atomic.width, result),
            };
            prop_assert!(remote.region == REGION_HEAP && remote.plus(bytes).offset <= 64);
            if let Some(local) = local {
                prop_assert!(local.plus(bytes).offset <= SIZES[local.region as usize] as u64);
            }
        }
    }
}
