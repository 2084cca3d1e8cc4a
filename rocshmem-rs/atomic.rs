//! An atomic operation as a value, so that blocking and stream calls share one definition.

use std::marker::PhantomData;

use rocshmem_abi::AtomicOp;

use crate::{Element, Integer, Operation, Order, SignalOp};

/// A type that atomics work on: the numbers of 32 and 64 bits. No other can be one:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, Debug, PartialEq, PartialOrd, rocshmem::Pod, rocshmem::Zeroable)]
/// #[repr(C)]
/// struct Byte(u8);
/// impl rocshmem::Element for Byte {
///     const TYPE: rocshmem_abi::ElementType = rocshmem_abi::ElementType::U8;
/// }
/// impl rocshmem::AtomicElement for Byte {
///     const ONE: Self = Byte(1);
/// }
/// ```
pub trait AtomicElement: Element {
    /// What an increment adds.
    const ONE: Self;
}

macro_rules! atomic_elements {
    ($($type:ty),*) => {$(
        impl AtomicElement for $type {
            const ONE: Self = 1 as $type;
        }
    )*};
}
atomic_elements!(i32, u32, i64, u64, f32, f64);

/// An atomic operation, relaxed unless [`ordered`](Self::ordered).
#[derive(Clone, Copy, Debug)]
pub struct Atomic<T> {
    pub(crate) raw: RawAtomic,
    /// What statistics count it as.
    pub(crate) operation: Operation,
    element: PhantomData<T>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RawAtomic {
    pub op: AtomicOp,
    pub width: usize,
    pub operand: u64,
    pub compare: u64,
    pub order: Order,
}

impl RawAtomic {
    pub fn releases(&self) -> bool {
        !matches!(self.order, Order::Relaxed | Order::Acquire)
    }
}

/// The value's bytes in the low end of a word. Every supported processor is little-endian.
pub(crate) fn to_bits<T: Element>(value: T) -> u64 {
    let mut bits = [0; 8];
    bits[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    u64::from_le_bytes(bits)
}

pub(crate) fn from_bits<T: Element>(bits: u64) -> T {
    bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..size_of::<T>()])
}

impl<T: AtomicElement> Atomic<T> {
    fn new(op: AtomicOp, operand: T) -> Self {
        let (width, operand) = (size_of::<T>(), to_bits(operand));
        Self {
            raw: RawAtomic {
                op,
                width,
                operand,
                compare: 0,
                order: Order::Relaxed,
            },
            operation: Operation::Atomic,
            element: PhantomData,
        }
    }

    /// Reads the word.
    pub fn fetch() -> Self {
        Self::new(AtomicOp::Fetch, T::zeroed())
    }

    /// Replaces the word.
    pub fn swap(value: T) -> Self {
        Self::new(AtomicOp::Swap, value)
    }

    /// Adds to the word. Integers wrap.
    pub fn add(value: T) -> Self {
        let is_float = T::TYPE.is_float();
        Self::new(
            if is_float {
                AtomicOp::FloatAdd
            } else {
                AtomicOp::Add
            },
            value,
        )
    }

    /// Adds one.
    pub fn inc() -> Self {
        Self::add(T::ONE)
    }

    /// The same with a stronger ordering.
    #[must_use]
    pub fn ordered(mut self, order: Order) -> Self {
        self.raw.order = order;
        self
    }
}

impl<T: AtomicElement + Integer> Atomic<T> {
    /// Replaces the word if it equals `expected`.
    pub fn compare_swap(expected: T, value: T) -> Self {
        let mut atomic = Self::new(AtomicOp::CompareSwap, value);
        atomic.raw.compare = to_bits(expected);
        atomic
    }

    /// Bitwise and.
    pub fn and(value: T) -> Self {
        Self::new(AtomicOp::And, value)
    }

    /// Bitwise or.
    pub fn or(value: T) -> Self {
        Self::new(AtomicOp::Or, value)
    }

    /// Bitwise exclusive or.
    pub fn xor(value: T) -> Self {
        Self::new(AtomicOp::Xor, value)
    }
}

impl Atomic<u64> {
    pub(crate) fn signal(op: SignalOp, value: u64) -> Self {
        let op = if op == SignalOp::Set {
            AtomicOp::Set
        } else {
            AtomicOp::Add
        };
        Self {
            operation: Operation::Signal,
            ..Self::new(op, value).ordered(Order::Release)
        }
    }
}
