//! Collectives over teams and over active sets. The core checks all their addresses.

use std::ffi::c_int;

use parking_lot::Mutex;
use rocshmem::Operation;
use rocshmem::ext::Kind;
use rocshmem_abi::{ContextData, Element, ElementType, ReduceOp, Reduction};

use super::globals::{stage_source, unstage_dest};
use super::rma::{Runs, bytes};
use super::{checks, core, job, with_core};
use crate::Address;
use crate::job::{ERROR, Handle, INVALID, SUCCESS, WORLD};

/// As in `core/wide_arithmetic.hpp`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum WideType {
    LongDouble,
    ComplexFloat,
    ComplexDouble,
}

pub(super) enum Arithmetic {
    Element(ElementType),
    Wide(WideType),
}

pub(super) trait Reducible {
    const ARITHMETIC: Arithmetic;
}

impl<T: Element> Reducible for T {
    const ARITHMETIC: Arithmetic = Arithmetic::Element(T::TYPE);
}

/// The C types that Rust lacks, under their names in routines. Only their sizes matter.
#[allow(non_camel_case_types, dead_code)]
pub(super) mod wide {
    use super::{Arithmetic, Reducible, WideType};

    macro_rules! wide_types {
        ($($name:ident: $bytes:literal, $code:ident;)*) => {$(
            pub(in super::super) struct $name([u8; $bytes]);

            impl Reducible for $name {
                const ARITHMETIC: Arithmetic = Arithmetic::Wide(WideType::$code);
            }
        )*};
    }

    wide_types! {
        longdouble: 16, LongDouble;
        complexf: 8, ComplexFloat;
        complexd: 16, ComplexDouble;
    }
}

#[derive(Clone, Copy)]
pub(super) enum Among {
    Team(Handle),
    /// The first PE, the logarithm of the stride and the size; and `pSync`.
    ActiveSet([c_int; 3], Address),
}

impl Among {
    /// Gives `call` the team, the `pSync` or 0, and the two buffers.
    #[inline]
    fn run(
        self,
        buffers: [Address; 2],
        call: impl FnOnce(&ContextData, Address, Address, Address),
    ) -> c_int {
        let [dest, source] = buffers;
        match self {
            Self::Team(INVALID) => return ERROR,
            Self::Team(team) => {
                job().enter_collective(team);
                with_core(team, |team, globals| {
                    call(team, 0, globals.in_heap(dest), globals.in_heap(source))
                });
            }
            Self::ActiveSet(_, 0) => job().fail("a collective's pSync is null"),
            Self::ActiveSet(triplet, words) => with_core(WORLD, |world, globals| {
                let (set, _claim) = (ActiveSet::new(world, triplet), Claim::of(words));
                call(
                    &set.context(world),
                    globals.in_heap(words),
                    globals.in_heap(dest),
                    globals.in_heap(source),
                );
            }),
        }
        SUCCESS
    }

    pub fn barrier(self) -> c_int {
        // A sync completes everything but what strict mode holds.
        checks::order(WORLD, Kind::Quiet, None);
        self.sync()
    }

    #[inline]
    pub fn sync(self) -> c_int {
        // SAFETY: the core checks every address.
        self.run([0, 0], |team, words, _, _| unsafe {
            tally(Operation::Barrier, 0);
            core::barrier(team, words)
        })
    }

    #[inline(never)]
    pub fn broadcast(self, dest: Address, source: Address, bytes: usize, root: c_int) -> c_int {
        self.run([dest, source], |team, words, dest, source| {
            tally(Operation::Broadcast, bytes);
            checks::admit("broadcast", || [(dest, bytes), (source, bytes)]);
            if !(0..team.n_pes).contains(&root) {
                job().fail(rocshmem::Error::BadRoot { root: root.into() });
            }
            if team.my_pe == root {
                stage_source(source, Runs::one(bytes));
            }
            // SAFETY: the core checks every address.
            unsafe { core::broadcast(team, words, dest, source, bytes, root) };
            // The active-set form leaves the root's destination alone.
            if team.my_pe != root || (words == 0 && dest != source) {
                unstage_dest(dest, Runs::one(bytes));
            }
        })
    }

    #[inline(never)]
    pub fn collect(self, dest: Address, source: Address, bytes: usize) -> c_int {
        // SAFETY: the core checks every address.
        self.run([dest, source], |team, words, dest, source| unsafe {
            tally(Operation::Collect, bytes);
            checks::admit("collect", || [(source, bytes)]);
            stage_source(source, Runs::one(bytes));
            // Only the call itself finds out how much the members bring.
            let total = core::collect(team, words, dest, source, bytes);
            checks::admit("collect", || [(dest, total)]);
            unstage_dest(dest, Runs::one(total));
        })
    }

    #[inline(never)]
    pub fn fcollect(self, dest: Address, source: Address, bytes: usize) -> c_int {
        // SAFETY: the core checks every address.
        self.run([dest, source], |team, words, dest, source| unsafe {
            tally(Operation::Collect, bytes);
            checks::admit("collect", || {
                [(dest, for_all(team, bytes)), (source, bytes)]
            });
            stage_source(source, Runs::one(bytes));
            core::fcollect(team, words, dest, source, bytes);
            unstage_dest(dest, Runs::one(for_all(team, bytes)));
        })
    }

    #[inline(never)]
    pub fn alltoall(self, dest: Address, source: Address, bytes: usize) -> c_int {
        // SAFETY: the core checks every address.
        self.run([dest, source], |team, words, dest, source| unsafe {
            let all = for_all(team, bytes);
            tally(Operation::Alltoall, all);
            checks::admit("alltoall", || [(dest, all), (source, all)]);
            stage_source(source, Runs::one(all));
            core::alltoall(team, words, dest, source, bytes);
            unstage_dest(dest, Runs::one(all));
        })
    }

    #[inline(never)]
    pub fn alltoalls(self, dest: Address, source: Address, runs: Runs) -> c_int {
        let Runs {
            strides,
            bytes,
            count,
        } = runs;
        // SAFETY: the core checks every address.
        self.run([dest, source], |team, words, dest, source| unsafe {
            let all = Runs {
                count: for_all(team, count),
                ..runs
            };
            tally(Operation::Alltoall, all.count.saturating_mul(bytes));
            checks::admit("alltoall", || {
                [(dest, 0), (source, 1)]
                    .map(|(buffer, side)| (buffer, all.extent(side).unwrap_or(0)))
            });
            stage_source(source, all);
            core::alltoalls(
                team, words, dest, source, strides[0], strides[1], bytes, count,
            );
            unstage_dest(dest, all);
        })
    }

    #[inline(never)]
    pub fn reduce<T: Reducible>(
        self,
        dest: Address,
        source: Address,
        count: usize,
        op: ReduceOp,
        kind: Reduction,
    ) -> c_int {
        let bytes = bytes::<T>(count);
        // SAFETY: the core checks every address.
        self.run([dest, source], |team, words, dest, source| unsafe {
            tally(Operation::Reduce, bytes);
            checks::admit("reduce", || [(dest, bytes), (source, bytes)]);
            stage_source(source, Runs::one(bytes));
            match T::ARITHMETIC {
                Arithmetic::Element(element) => {
                    core::reduce(team, words, dest, source, bytes, element, op, kind)
                }
                Arithmetic::Wide(element) => {
                    core::reduce_wide(team, words, dest, source, bytes, element, op, kind)
                }
            }
            unstage_dest(dest, Runs::one(bytes));
        })
    }
}

/// Counts a collective, with the bytes of this PE's source.
#[inline(always)]
fn tally(operation: Operation, bytes: usize) {
    if let Some(checks) = checks::of(WORLD) {
        checks.pass(operation, job().team_my_pe(WORLD), bytes);
    }
}

fn for_all(team: &ContextData, count: usize) -> usize {
    count.saturating_mul(team.n_pes as usize)
}

/// A `pSync` that one of this PE's threads is using. It serves one call at a time.
struct Claim(Address);

static CLAIMED: Mutex<Vec<Address>> = Mutex::new(Vec::new());

impl Claim {
    fn of(words: Address) -> Self {
        let mut claimed = CLAIMED.lock();
        if claimed.contains(&words) {
            job().fail(format_args!(
                "the pSync at {words:#x} is already in a collective on this PE"
            ));
        }
        claimed.push(words);
        Self(words)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.lock().retain(|&words| words != self.0);
    }
}

/// The tables that a team keeps in its slot, for one call.
struct ActiveSet {
    members: Vec<c_int>,
    heaps: Vec<u64>,
    my_pe: c_int,
}

impl ActiveSet {
    fn new(world: &ContextData, [start, log_stride, size]: [c_int; 3]) -> Self {
        let member = |index: c_int| {
            let distance = i64::from(index) << u32::try_from(log_stride).ok()?.min(31);
            let pe = c_int::try_from(i64::from(start) + distance).ok()?;
            (0..world.n_pes).contains(&pe).then_some(pe)
        };
        let members: Vec<_> = (0..size)
            .map(member)
            .collect::<Option<_>>()
            .unwrap_or_default();
        let Some(my_pe) = members.iter().position(|&pe| pe == world.my_pe) else {
            job().fail(format_args!(
                "the active set (PE_start {start}, logPE_stride {log_stride}, PE_size {size}) lacks its caller, or reaches outside the {} PEs",
                world.n_pes
            ))
        };
        // SAFETY: it only computes.
        let heaps = members
            .iter()
            .map(|&pe| unsafe { core::ptr(world, world.heap as Address, pe) } as u64);
        Self {
            heaps: heaps.collect(),
            members,
            my_pe: my_pe as c_int,
        }
    }

    fn context(&self, world: &ContextData) -> ContextData {
        ContextData {
            peer_heaps: self.heaps.as_ptr() as u64,
            members: self.members.as_ptr() as u64,
            my_pe: self.my_pe,
            n_pes: self.members.len() as c_int,
            window_count: 0,
            all_mapped: (!self.heaps.contains(&0)).into(),
            ..*world
        }
    }
}
