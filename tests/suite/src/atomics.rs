//! Atomics: what each one does, and that none is lost, whoever calls it.

use std::fmt::Debug;
use std::mem::offset_of;

use rocshmem::{
    Atomic, AtomicElement, Image, Order, Pod, Result, Shape, SymSlice, Zeroable, include_image,
};

use crate::harness::{Caller, Checked, Job, Pe, Scope, assert_same, sampled};

const IMAGE: Image = include_image!("atomics");

/// As in `atomics.hip`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Op {
    Fetch,
    Swap,
    Inc,
    Add,
    CompareSwap,
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Plain,
    Fetching,
    Nbi,
}

#[derive(Clone, Copy, Debug)]
struct Step<T> {
    op: Op,
    initial: T,
    operand: T,
    compare: T,
    order: Order,
}

trait Word: AtomicElement + Debug {
    const KERNEL: &str;
    /// Values that an implementation might take for a marker, or extend or carry wrongly.
    const AWKWARD: [Self; 6];

    /// The step as an atomic, and what it leaves in the word. `None` if there is no such step.
    fn model(step: Step<Self>) -> Option<(Atomic<Self>, Self)>;

    /// Makes the host call of that name. Gives the earlier value, if the call does.
    fn call(pe: &Pe, word: SymSlice<Self>, step: Step<Self>, form: Form) -> Result<Option<Self>>;
}

macro_rules! named {
    ($pe:ident, $form:ident, $plain:ident, $fetching:ident, $($argument:expr),*) => {
        match $form {
            Form::Plain => $pe.$plain($($argument,)* $pe.next).map(|_| None),
            _ => $pe.$fetching($($argument,)* $pe.next).map(Some),
        }
    };
}

fn call_any<T: Word>(pe: &Pe, word: SymSlice<T>, step: Step<T>, form: Form) -> Result<Option<T>> {
    match step.op {
        Op::Fetch => named!(pe, form, atomic_fetch, atomic_fetch, word),
        Op::Swap => named!(pe, form, atomic_set, atomic_swap, word, step.operand),
        Op::Inc => named!(pe, form, atomic_inc, atomic_fetch_inc, word),
        Op::Add => named!(pe, form, atomic_add, atomic_fetch_add, word, step.operand),
        op => unreachable!("{op:?} is for integers"),
    }
}

macro_rules! integer_word {
    ($type:ident, $kernel:literal) => {
        impl Word for $type {
            const KERNEL: &str = $kernel;
            const AWKWARD: [Self; 6] = {
                let top = 1 << (Self::BITS - 1);
                [
                    0,
                    1,
                    !0,
                    top,
                    !top,
                    0x0123_4567_ffff_ffff_u64 as Self ^ 0x50,
                ]
            };

            fn model(step: Step<Self>) -> Option<(Atomic<Self>, Self)> {
                let (word, operand) = (step.initial, step.operand);
                Some(match step.op {
                    Op::Fetch => (Atomic::fetch(), word),
                    Op::Swap => (Atomic::swap(operand), operand),
                    Op::Inc => (Atomic::inc(), word.wrapping_add(1)),
                    Op::Add => (Atomic::add(operand), word.wrapping_add(operand)),
                    Op::CompareSwap => (
                        Atomic::compare_swap(step.compare, operand),
                        if word == step.compare { operand } else { word },
                    ),
                    Op::And => (Atomic::and(operand), word & operand),
                    Op::Or => (Atomic::or(operand), word | operand),
                    Op::Xor => (Atomic::xor(operand), word ^ operand),
                })
            }

            fn call(
                pe: &Pe,
                word: SymSlice<Self>,
                step: Step<Self>,
                form: Form,
            ) -> Result<Option<Self>> {
                let operand = step.operand;
                match step.op {
                    Op::CompareSwap => {
                        let earlier =
                            pe.atomic_compare_swap(word, step.compare, operand, pe.next)?;
                        Ok((form != Form::Plain).then_some(earlier))
                    }
                    Op::And => named!(pe, form, atomic_and, atomic_fetch_and, word, operand),
                    Op::Or => named!(pe, form, atomic_or, atomic_fetch_or, word, operand),
                    Op::Xor => named!(pe, form, atomic_xor, atomic_fetch_xor, word, operand),
                    _ => call_any(pe, word, step, form),
                }
            }
        }
    };
}
integer_word!(i32, "steps_i32");
integer_word!(u64, "steps_u64");

macro_rules! float_word {
    ($type:ident, $kernel:literal) => {
        impl Word for $type {
            const KERNEL: &str = $kernel;
            const AWKWARD: [Self; 6] = [0.0, -0.0, 0.1, -2.25, Self::MAX, Self::from_bits(!0)];

            fn model(step: Step<Self>) -> Option<(Atomic<Self>, Self)> {
                // Processors differ in the bits of a sum that is not a number.
                let sum = |atomic, sum: Self| (!sum.is_nan()).then_some((atomic, sum));
                match step.op {
                    Op::Fetch => Some((Atomic::fetch(), step.initial)),
                    Op::Swap => Some((Atomic::swap(step.operand), step.operand)),
                    Op::Inc => sum(Atomic::inc(), step.initial + 1.0),
                    Op::Add => sum(Atomic::add(step.operand), step.initial + step.operand),
                    _ => None,
                }
            }

            fn call(
                pe: &Pe,
                word: SymSlice<Self>,
                step: Step<Self>,
                form: Form,
            ) -> Result<Option<Self>> {
                call_any(pe, word, step, form)
            }
        }
    };
}
float_word!(f32, "steps_f32");
float_word!(f64, "steps_f64");

/// Every operation on every pair of awkward values, with the orders in turn.
fn steps<T: Word>() -> Vec<Step<T>> {
    use Op::{Add, And, CompareSwap, Fetch, Inc, Or, Swap, Xor};
    let mut steps = Vec::new();
    for op in [Fetch, Swap, Inc, Add, CompareSwap, And, Or, Xor] {
        let operands = if matches!(op, Fetch | Inc) { 1 } else { 6 };
        for (first, second) in (0..6 * operands).map(|pair| (pair % 6, pair / 6)) {
            steps.push(Step {
                op,
                initial: T::AWKWARD[first],
                operand: T::AWKWARD[second],
                // Half of the comparisons succeed.
                compare: T::AWKWARD[(first + (first + second) % 2 * 3) % 6],
                order: Order::ALL[steps.len() % Order::ALL.len()],
            });
        }
    }
    steps.retain(|&step| T::model(step).is_some());
    steps
}

/// As `Step` in `atomics.hip`.
fn encode<T: Word>(step: &Step<T>) -> Vec<u8> {
    let (values, codes) = (
        [step.operand, step.compare],
        [step.op as u32, step.order as u32],
    );
    [bytemuck::cast_slice(&values), bytemuck::cast_slice(&codes)].concat()
}

fn every_operation_on<T: Word>(pe: &Pe) -> Checked {
    let kernel = pe.kernel(IMAGE, T::KERNEL)?;
    let steps = sampled(steps::<T>(), size_of::<T>());
    let encoded = pe.alloc_from(&Vec::from_iter(steps.iter().flat_map(encode)))?;
    let (words, fetched) = (pe.alloc::<T>(3 * steps.len())?, pe.alloc(steps.len())?);
    let guard: T = bytemuck::pod_read_unaligned(&[0x5a; 8][..size_of::<T>()]);
    let before = Vec::from_iter(steps.iter().flat_map(|step| [guard, step.initial, guard]));

    let callers = [Caller::Kernel(Scope::Thread), Caller::Host, Caller::Stream];
    for (caller, form) in callers
        .into_iter()
        .flat_map(|caller| [Form::Plain, Form::Fetching, Form::Nbi].map(|form| (caller, form)))
        .filter(|&method| method != (Caller::Stream, Form::Nbi))
    {
        pe.write(&words, &before)?;
        pe.write(&fetched, &vec![guard; steps.len()])?;
        pe.barrier_all()?;
        if let Caller::Kernel(_) = caller {
            pe.run(
                &kernel,
                Shape::new(1, 70),
                &[&(form as u32), &encoded, &steps.len(), &words, &fetched],
            )?;
        }
        for (index, &step) in steps.iter().enumerate() {
            let (word, earlier) = (words.at(3 * index + 1), fetched.at(index));
            let atomic = T::model(step).expect("a step").0.ordered(step.order);
            match (caller, form) {
                (Caller::Kernel(_), _) => {}
                (Caller::Stream, Form::Plain) => pe.stream.atomic(word, atomic, pe.next)?,
                (Caller::Stream, _) => pe.stream.atomic_into(earlier, word, atomic, pe.next)?,
                (Caller::Host, Form::Nbi) => pe.atomic_nbi(earlier, word, atomic, pe.next)?,
                (Caller::Host, _) => {
                    if let Some(value) = T::call(pe, word, step, form)? {
                        pe.p(earlier, value, pe.me)?;
                    }
                }
            }
        }
        pe.stream.synchronize()?;
        pe.barrier_all()?;

        let (after, earlier) = (pe.read(&words)?, pe.read(&fetched)?);
        for (index, &step) in steps.iter().enumerate() {
            let what = format_args!("{caller:?}, {form:?}, {step:?}");
            let result = T::model(step).expect("a step").1;
            assert_same(&after[3 * index..][..3], &[guard, result, guard], what);
            let expected = if form == Form::Plain {
                guard
            } else {
                step.initial
            };
            assert_same(
                &[earlier[index]],
                &[expected],
                format_args!("fetched by {what}"),
            );
        }
    }
    Ok(())
}

pub fn every_operation_on_awkward_values(pe: &Pe) -> Checked {
    every_operation_on::<i32>(pe)?;
    every_operation_on::<u64>(pe)?;
    every_operation_on::<f32>(pe)?;
    every_operation_on::<f64>(pe)
}

/// As in `atomics.hip`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Counters {
    wide: i64,
    wide_float: f64,
    narrow: u32,
    narrow_float: f32,
}

pub fn kernels_streams_and_hosts_lose_no_update(pe: &Pe) -> Checked {
    let (shape, rounds, host_rounds) = if pe.has_fast_atomics() {
        (
            Shape::new(2, 40),
            pe.rounds(1000, 500),
            pe.rounds(2000, 200),
        )
    } else {
        (Shape::new(2, 20), pe.rounds(10, 5), pe.rounds(50, 30))
    };
    let in_kernel = (shape.block_count() * shape.block_threads()) as usize * rounds;
    let each = in_kernel + 2 * host_rounds;
    let (counters, tickets) = (pe.alloc_zeroed::<Counters>(1)?, pe.alloc::<i64>(each)?);
    let field = |offset| counters.all().cast::<u8>().slice(offset..);
    let wide = field(offset_of!(Counters, wide)).cast::<i64>();
    let wide_float = field(offset_of!(Counters, wide_float)).cast::<f64>();
    let narrow = field(offset_of!(Counters, narrow)).cast::<u32>();
    let narrow_float = field(offset_of!(Counters, narrow_float)).cast::<f32>();
    let (kernel, stream, owner) = (pe.kernel(IMAGE, "count_up")?, pe.stream()?, pe.n - 1);

    pe.barrier_all()?;
    pe.start(
        &pe.stream,
        &kernel,
        shape,
        &[&counters, &tickets, &rounds, &(owner as i32)],
    )?;
    for ticket in (in_kernel..each).step_by(2) {
        stream.atomic_into(tickets.at(ticket), wide, Atomic::inc(), owner)?;
        stream.atomic(wide_float, Atomic::inc(), owner)?;
        stream.atomic(narrow, Atomic::inc(), owner)?;
        stream.atomic(narrow_float, Atomic::inc(), owner)?;
        pe.p(
            tickets.at(ticket + 1),
            pe.atomic_fetch_inc(wide, owner)?,
            pe.me,
        )?;
        pe.atomic_inc(wide_float, owner)?;
        pe.atomic_inc(narrow, owner)?;
        pe.atomic_inc(narrow_float, owner)?;
    }
    stream.synchronize()?;
    pe.finish(&pe.stream, "counting")?;
    pe.barrier_all()?;

    let total = each * pe.n;
    let expected = Counters {
        wide: total as i64,
        wide_float: total as f64,
        narrow: total as u32,
        narrow_float: total as f32,
    };
    assert_eq!(pe.g(&counters, owner)?, expected, "updates were lost");
    if pe.me == 0 {
        let (mut drawn, mut part) = (vec![false; total], vec![0; each]);
        for source in 0..pe.n {
            pe.get(&mut part, &tickets, source)?;
            for &ticket in &part {
                let again = std::mem::replace(&mut drawn[ticket as usize], true);
                assert!(!again, "ticket {ticket} was drawn twice");
            }
        }
    }
    Ok(())
}

pub fn narrow_atomics_spare_their_neighbour(pe: &Pe) -> Checked {
    let kernel = pe.kernel(IMAGE, "store_beside_atomics")?;
    let total = if pe.has_fast_atomics() {
        pe.rounds(200_000, 10_000)
    } else {
        pe.rounds(300, 300)
    } as u32;
    for counted in [0, 1] {
        let pair = pe.alloc_zeroed::<u32>(2)?;
        pe.run(
            &kernel,
            Shape::new(2, 1),
            &[&pair.at(counted), &pair.at(1 - counted), &total],
        )?;
        assert_eq!(pe.g(pair.at(counted), pe.me)?, total);
    }
    Ok(())
}

pub fn check_all(pe: &Pe) -> Checked {
    every_operation_on_awkward_values(pe)?;
    kernels_streams_and_hosts_lose_no_update(pe)?;
    narrow_atomics_spare_their_neighbour(pe)
}

#[test]
fn by_the_caller() {
    Job::on([1, 2, 3, 7]).run(check_all);
}

/// On a device heap, the non-blocking one waits on a stream behind the put.
#[test]
fn a_blocking_atomic_follows_a_non_blocking_one() {
    let job = Job::exactly(1).env(rocshmem::settings::names::CPU_PLAYS_GPU, "1");
    job.run(|pe| {
        let (words, bulk) = (pe.alloc_zeroed::<u64>(2)?, pe.alloc::<u8>(16 << 20)?);
        for _ in 0..5 {
            pe.put_nbi(bulk.slice(8 << 20..), bulk.slice(..8 << 20), 0)?;
            pe.atomic_nbi(words.at(1), words.at(0), Atomic::swap(1), 0)?;
            pe.atomic_set(words.at(0), 2, 0)?;
            pe.quiet()?;
            assert_eq!(pe.read(words.at(0))?, [2]);
        }
        Ok(())
    });
}
