//! Contiguous puts and gets, from every caller, against a copy made by the test.

use rocshmem::settings::names;
use rocshmem::{Cmp, Image, Pod, Shape, SignalOp, Sym, Zeroable, include_image};

use crate::harness::{Caller, Checked, GUARD, Job, Pe, Scope, assert_same, noise, sampled};

const IMAGE: Image = include_image!("copies");

/// As in `copies.hip`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Copy {
    dest: usize,
    source: usize,
    bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Put,
    Get,
    Relay,
}

const RELAY_BYTES: u32 = 320;

#[derive(Clone, Copy, Debug)]
struct Method {
    caller: Caller,
    way: Way,
    nbi: bool,
    in_bulk: bool,
    shape: Shape,
}

fn methods(callers: &[Caller], shape: Shape) -> Vec<Method> {
    let mut methods = Vec::new();
    for &caller in callers {
        for (way, nbi) in [Way::Put, Way::Get]
            .into_iter()
            .flat_map(|way| [(way, false), (way, true)])
        {
            if caller != Caller::Stream || nbi {
                methods.push(Method {
                    caller,
                    way,
                    nbi,
                    in_bulk: false,
                    shape,
                });
            }
        }
    }
    methods
}

/// Copies with guard bytes between their destinations.
struct Plan {
    copies: Vec<Copy>,
    dest_bytes: usize,
    source_bytes: usize,
}

impl Plan {
    /// Each case is a size, and the misalignments of destination and source.
    fn new(cases: impl Iterator<Item = (usize, usize, usize)>) -> Self {
        let (mut copies, mut end, mut source_bytes) = (Vec::new(), 16, 0);
        for (bytes, dest_skew, source_skew) in cases {
            let (dest, source) = (end + dest_skew, copies.len() % 251 * 16 + source_skew);
            copies.push(Copy {
                dest,
                source,
                bytes,
            });
            end = (dest + bytes).next_multiple_of(16) + 16;
            source_bytes = source_bytes.max(source + bytes);
        }
        Self {
            copies,
            dest_bytes: end,
            source_bytes,
        }
    }

    /// Every size up to 257 at every pair of offsets up to 15, divided among the PEs. A PE checks
    /// the puts of another, so it needs that one's plan as well.
    fn small(pe: &Pe, owner: usize) -> Self {
        let cases = (0..258 * 256).map(|case| (case / 256, case / 16 % 16, case % 16));
        Self::new(pe.share_of(owner, cases))
    }

    /// Sizes around the rows, tiles and blocks of the wide paths.
    fn large(pe: &Pe) -> Self {
        let sizes = [
            511, 1041, 2065, 4095, 4096, 4129, 12_345, 20_496, 32_769, 140_003,
        ];
        let skews = [(0, 0), (3, 3), (1, 0), (0, 5), (8, 4), (15, 7)];
        let cases = sizes.map(|bytes| skews.map(|(dest, source)| (bytes, dest, source)));
        Self::new(pe.thinned(cases.into_iter().flatten()))
    }
}

fn issue(pe: &Pe, method: Method, copies: &[Copy], buffers: &Buffers, own: &[u8]) -> Checked {
    let Buffers { dest, source, list } = buffers;
    if let Caller::Kernel(scope) = method.caller {
        pe.write(list, copies)?;
        let (scope, way, nbi) = (scope as u32, method.way as u32, u32::from(method.nbi));
        if method.in_bulk {
            const LENT: u32 = 40_000;
            let kernel = pe.kernel(IMAGE, "copy_list_in_bulk")?;
            let shape = method.shape.with_shared_bytes(LENT);
            return pe.run(
                &kernel,
                shape,
                &[&way, dest, source, list, &copies.len(), &LENT],
            );
        }
        let shape = method.shape.with_shared_bytes(8 * RELAY_BYTES);
        let kernel = pe.kernel(IMAGE, "copy_list")?;
        return pe.run(
            &kernel,
            shape,
            &[&scope, &way, &nbi, dest, source, list, &copies.len()],
        );
    }
    let mut gotten = None;
    for copy in copies {
        let (to, from) = (
            copy.dest..copy.dest + copy.bytes,
            copy.source..copy.source + copy.bytes,
        );
        let (sym_to, sym_from) = (dest.slice(to.clone()), source.slice(from.clone()));
        match (method.caller, method.way, method.nbi) {
            (Caller::Stream, Way::Put, _) => pe.stream.put(sym_to, sym_from, pe.next)?,
            (Caller::Stream, ..) => pe.stream.get(sym_to, sym_from, pe.previous)?,
            (_, Way::Put, true) => pe.put_nbi(sym_to, sym_from, pe.next)?,
            (_, Way::Put, false) => pe.put(sym_to, &own[from], pe.next)?,
            (.., true) => pe.get_nbi(sym_to, sym_from, pe.previous)?,
            (.., false) => {
                let gotten = gotten.get_or_insert_with(|| vec![GUARD; dest.len()]);
                pe.get(&mut gotten[to], sym_from, pe.previous)?;
            }
        }
    }
    if let Some(gotten) = gotten {
        pe.write(dest, &gotten)?;
    }
    Ok(pe.stream.synchronize()?)
}

struct Buffers {
    dest: Sym<u8>,
    source: Sym<u8>,
    list: Sym<Copy>,
}

/// Data flows to the next PE, whichever side moves it. `plan_of` gives the copies that a PE makes.
fn check(pe: &Pe, methods: &[Method], plan_of: impl Fn(usize) -> Plan) -> Checked {
    let plans = Vec::from_iter((0..pe.n).map(plan_of));
    let most = |size: fn(&Plan) -> usize| plans.iter().map(size).max().unwrap_or(0);
    let buffers = Buffers {
        dest: pe.alloc(most(|plan| plan.dest_bytes))?,
        source: pe.alloc(most(|plan| plan.source_bytes))?,
        list: pe.alloc(most(|plan| plan.copies.len()))?,
    };
    let guards = vec![GUARD; buffers.dest.len()];
    let (mut found, mut expected) = (guards.clone(), guards.clone());
    for (round, &method) in methods.iter().enumerate() {
        let data_of = |source| noise(source, (source + 1) % pe.n, round, buffers.source.len());
        let own = data_of(pe.me);
        pe.write(&buffers.source, &own)?;
        pe.write(&buffers.dest, &guards)?;
        pe.barrier_all()?;
        issue(pe, method, &plans[pe.me].copies, &buffers, &own)?;
        pe.barrier_all()?;

        let (mover, origin) = match method.way {
            Way::Put => (pe.previous, pe.previous),
            Way::Get => (pe.me, pe.previous),
            Way::Relay => (pe.previous, (pe.previous + pe.n - 1) % pe.n),
        };
        let data = data_of(origin);
        expected.copy_from_slice(&guards);
        for copy in &plans[mover].copies {
            expected[copy.dest..][..copy.bytes].copy_from_slice(&data[copy.source..][..copy.bytes]);
        }
        pe.get(&mut found, &buffers.dest, pe.me)?;
        if found != expected {
            let wrong = found.iter().zip(&expected).take_while(|(a, b)| a == b);
            let wrong = wrong.count();
            let copies = plans[mover].copies.iter();
            let nearest = copies.take_while(|copy| copy.dest <= wrong + 16).last();
            assert_same(&found, &expected, format!("{method:?}, near {nearest:?}"));
        }
    }
    Ok(())
}

const KERNELS: [Caller; 3] = [
    Caller::Kernel(Scope::Thread),
    Caller::Kernel(Scope::Wave),
    Caller::Kernel(Scope::Block),
];

fn every_small_size_and_alignment_in_kernels(pe: &Pe) -> Checked {
    let shape = Shape::new(if pe.is_gpu() { 16 } else { 1 }, 37);
    check(pe, &methods(&KERNELS, shape), |owner| {
        Plan::small(pe, owner)
    })
}

pub fn large_sizes_in_blocks_of_any_shape(pe: &Pe) -> Checked {
    let blocks = [[256, 1, 1], [100, 1, 1], [7, 1, 1], [5, 3, 7]];
    let methods = blocks.map(|threads| methods(&KERNELS, Shape::new_3d([2, 1, 1], threads)));
    check(pe, &sampled(methods.concat(), 0), |_| Plan::large(pe))
}

fn local_sides_on_the_stack_and_in_shared_memory(pe: &Pe) -> Checked {
    let methods = KERNELS.map(|caller| Method {
        caller,
        way: Way::Relay,
        nbi: false,
        in_bulk: false,
        shape: Shape::new(2, 70),
    });
    let cases = || (0..258 * 3).map(|case| (case / 3, case % 16, case % 13));
    check(pe, &methods, |_| Plan::new(sampled(cases(), 0).into_iter()))
}

fn zero_lengths_take_null_pointers(pe: &Pe) -> Checked {
    let buffers = Buffers {
        dest: pe.alloc(0)?,
        source: pe.alloc(0)?,
        list: pe.alloc(1)?,
    };
    assert!(buffers.dest.as_ptr().is_null());
    let callers = [&KERNELS[..], &HOST_SIDE].concat();
    for method in methods(&callers, Shape::new(1, 40)) {
        issue(pe, method, &[Copy::zeroed()], &buffers, &[])?;
    }
    // A refusal on any PE would have failed the job.
    Ok(pe.barrier_all()?)
}

const HOST_SIDE: [Caller; 2] = [Caller::Host, Caller::Stream];

pub fn large_sizes_from_host_and_stream(pe: &Pe) -> Checked {
    check(pe, &methods(&HOST_SIDE, Shape::new(1, 1)), |_| {
        Plan::large(pe)
    })
}

#[test]
fn in_kernels() {
    Job::on([1, 3]).run(|pe| {
        every_small_size_and_alignment_in_kernels(pe)?;
        large_sizes_in_blocks_of_any_shape(pe)?;
        local_sides_on_the_stack_and_in_shared_memory(pe)?;
        zero_lengths_take_null_pointers(pe)
    });
}

#[test]
fn from_host_and_stream() {
    Job::on([1, 3]).run(|pe| {
        let methods = methods(&HOST_SIDE, Shape::new(1, 1));
        check(pe, &methods, |owner| Plan::small(pe, owner))?;
        large_sizes_from_host_and_stream(pe)
    });
}

#[test]
fn through_the_copy_unit() {
    Job::on([1, 3]).run(|pe| {
        let of_group = |(scope, threads)| {
            [Way::Put, Way::Get].map(|way| Method {
                caller: Caller::Kernel(scope),
                way,
                nbi: false,
                in_bulk: true,
                shape: Shape::new(1, threads),
            })
        };
        let methods = [(Scope::Thread, 1), (Scope::Block, 70)].map(of_group);
        let sizes = [1, 127, 128, 143, 1025, 9000, 39_000, 140_003, 300_000];
        let skews = [(0, 0), (3, 3), (8, 8), (15, 15), (0, 0), (1, 0)];
        let cases = sizes.map(|bytes| skews.map(|(dest, source)| (bytes, dest, source)));
        check(pe, &methods.concat(), |_| {
            Plan::new(cases.into_iter().flatten())
        })
    });
}

#[test]
fn through_a_copy_engine() {
    // As in `op/kernels.rs`.
    const LEAST: usize = 8 << 20;
    Job::exactly(2).run(|pe| {
        let methods = methods(&[Caller::Stream], Shape::new(1, 1));
        check(pe, &methods, |_| Plan::new([(LEAST + 1, 3, 6)].into_iter()))?;

        let sent = noise::<u64>(pe.me, pe.next, 0, LEAST / 8);
        let (source, dest) = (pe.alloc_from(&sent)?, pe.alloc::<u64>(sent.len())?);
        let signal = pe.alloc_zeroed::<u64>(1)?;
        (pe.stream).put_signal(&dest, &source, &signal, 1, SignalOp::Set, pe.next)?;
        pe.wait_until(&signal, Cmp::Eq, 1)?;
        let expected = noise::<u64>(pe.previous, pe.me, 0, sent.len());
        assert_same(&pe.read(&dest)?, &expected, "a payload, after its signal");
        Ok(pe.stream.synchronize()?)
    });
}

#[test]
fn past_four_gibibytes() {
    const FAR: usize = (4 << 30) + 4096;
    Job::exactly(2).env(names::HEAP_SIZE, "4100M").run(|pe| {
        // An offset that loses its high half lands on the first of these bytes.
        let low = vec![GUARD; 1 << 20];
        let buffers = Buffers {
            dest: pe.alloc(FAR + low.len())?,
            source: pe.alloc(low.len())?,
            list: pe.alloc(1)?,
        };
        pe.write(&buffers.dest, &low)?;
        let copy = Copy {
            dest: FAR + 3,
            source: 1,
            bytes: 70_001,
        };
        let landing = buffers.dest.slice(copy.dest..copy.dest + copy.bytes);
        let callers = [&KERNELS[..], &HOST_SIDE].concat();
        let mut methods = methods(&callers, Shape::new(1, 64));
        // This one would mirror all of the destination in host memory.
        methods.retain(|method| {
            (method.caller, method.way, method.nbi) != (Caller::Host, Way::Get, false)
        });
        for (round, &method) in methods.iter().enumerate() {
            let own = noise(pe.me, pe.next, round, copy.source + copy.bytes);
            pe.write(&buffers.source, &own)?;
            pe.barrier_all()?;
            issue(pe, method, &[copy], &buffers, &own)?;
            pe.barrier_all()?;
            let sent = noise(pe.previous, pe.me, round, own.len());
            assert_same(&pe.read(landing)?, &sent[1..], format!("{method:?}"));
        }
        assert_same(&pe.read(buffers.dest.slice(..low.len()))?, &low, "low");

        let word = buffers.dest.slice(FAR + (1 << 19)..).cast::<u64>();
        pe.p(word, 40, pe.me)?;
        pe.barrier_all()?;
        assert_eq!(pe.atomic_fetch_add(word, 2, pe.next)?, 40);
        pe.wait_until(word, Cmp::Eq, 42)?;
        Ok(())
    });
}
