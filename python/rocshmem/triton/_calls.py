"""What kernels call. Each checks its arguments' types, and calls a function of the device library."""

from collections.abc import Sequence
from typing import Literal

import triton.language as tl

from .._team import AtomicOperator, Comparison, SignalOperator
from ._context import Context
from ._frontend import Scalar, apply, builtin, call, element_type, from_first_thread, number

Order = Literal["relaxed", "acquire", "release", "acq_rel", "seq_cst"]

# In the order of the device library's Cmp, SignalOp, Order and AtomicOp.
_COMPARISONS = ("==", "!=", ">", ">=", "<", "<=")
_SIGNAL_OPS = ("set", "add")
_ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")
_ATOMIC_OPS = ("fetch", "set", "swap", "compare_swap", "add", "float_add", "and", "or", "xor")

_INTEGERS = (tl.int32, tl.uint32, tl.int64, tl.uint64)
# Every heap starts at a multiple of a page.
_HEAP_ALIGNMENT = 4096


def _code(name: str, choice: object, choices: Sequence[str]) -> int:
    if not isinstance(choice, str) or choice not in choices:
        raise ValueError(f"{name} is {choice!r}, but must be one of {', '.join(choices)}")
    return choices.index(choice)


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, and known at compile time")
    return value


def _word_type(name: str, word: Scalar, allowed: Sequence[tl.dtype]) -> tl.dtype:
    dtype = element_type(name, word)
    if dtype not in allowed:
        names = ", ".join(map(str, allowed))
        raise TypeError(f"{name} points to {dtype}, but must point to one of {names}")
    return dtype


def _transfer(dest: Scalar, source: Scalar, count: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """The two pointers, and the bytes to copy."""
    dtype, other = element_type("dest", dest), element_type("source", source)
    if dtype != other:
        raise TypeError(f"dest points to {dtype}, but source to {other}")
    size = 8 if dtype.is_ptr() else -(-dtype.primitive_bitwidth // 8)
    return dest, source, apply(tl.mul, number("count", count), size)


def _update(name: str, word: Scalar, value: Scalar, op: str) -> tuple[Scalar, Scalar, int]:
    _word_type(name, word, (tl.int64, tl.uint64))
    return word, number("value", value), _code("op", op, _SIGNAL_OPS)


def _condition(word: Scalar, cmp: str, value: Scalar) -> tuple[tl.dtype, int, Scalar]:
    dtype = _word_type("word", word, _INTEGERS)
    return dtype, _code("cmp", cmp, _COMPARISONS), number("value", value, dtype)


def _truth(value: Scalar) -> Scalar:
    return apply(tl.cast, value, tl.int1)


@builtin
def my_pe(ctx: Context) -> Scalar:
    """This PE's number in the context's team, as an int32."""
    return apply(tl.cast, call("my_pe", ctx, is_pure=True), tl.int32)


@builtin
def n_pes(ctx: Context) -> Scalar:
    """The number of the team's members, as an int32."""
    return apply(tl.cast, call("n_pes", ctx, is_pure=True), tl.int32)


@builtin
def is_mapped(ctx: Context, pe: Scalar) -> Scalar:
    """Whether loads and stores reach `pe`'s heap, so that `peer` gives a pointer."""
    return _truth(call("is_mapped", ctx, number("pe", pe), is_pure=True))


@builtin
def peer(ctx: Context, pointer: Scalar, pe: Scalar) -> Scalar:
    """Where `tl.load` and `tl.store` reach `pe`'s copy of a symmetric `pointer`.

    It is null if `pe` is not mapped, or the pointer is not symmetric, which under the interpreter
    fails the job. It keeps the pointer's alignment, so accesses through it stay vectorized.
    """
    dtype = element_type("pointer", pointer)
    distance = call("peer_distance", ctx, pointer, number("pe", pe), is_pure=True)
    distance = apply(tl.multiple_of, distance, tl.constexpr(_HEAP_ALIGNMENT))
    # A cast to an integer would lose the alignment. A cast to another pointer keeps it, and ends
    # the assumption of Triton's AMD back end that offsets from an argument fit 32 bits.
    byte = tl.int8 if dtype == tl.uint8 else tl.uint8
    start = apply(tl.cast, pointer, tl.pointer_type(byte))
    return apply(tl.cast, apply(tl.add, start, distance), pointer.dtype)


@builtin
def put(
    ctx: Context,
    dest: Scalar,
    source: Scalar,
    count: Scalar,
    pe: Scalar,
    *,
    signal: Scalar | None = None,
    value: Scalar = 1,
    op: SignalOperator = "set",
    blocking: bool = True,
) -> None:
    """Copies `count` elements from `source` to `pe`'s copy of the symmetric `dest`.

    They have arrived after `quiet` or `barrier`, or when `pe` sees the update of its `signal`, a
    64-bit integer. Unless it is `blocking`, the source is busy until then.
    """
    update = () if signal is None else _update("signal", signal, value, op)
    name = ("put_signal" if update else "put") + ("" if _flag("blocking", blocking) else "_nbi")
    call(name, ctx, *_transfer(dest, source, count), *update, number("pe", pe))


@builtin
def get(
    ctx: Context, dest: Scalar, source: Scalar, count: Scalar, pe: Scalar, *, blocking: bool = True
) -> None:
    """Copies `count` elements from `pe`'s copy of the symmetric `source` to `dest`.

    Unless it is `blocking`, they are there only after `quiet` or `barrier`.
    """
    name = "get" if _flag("blocking", blocking) else "get_nbi"
    call(name, ctx, *_transfer(dest, source, count), number("pe", pe))


@builtin
def signal(
    ctx: Context, word: Scalar, value: Scalar, pe: Scalar, *, op: SignalOperator = "set"
) -> None:
    """Sets or adds to `pe`'s copy of a symmetric 64-bit integer.

    A wait that sees this sees the program's earlier stores, and its puts before a `fence`.
    """
    call("signal", ctx, *_update("word", word, value, op), number("pe", pe))


@builtin
def atomic(
    ctx: Context,
    word: Scalar,
    op: AtomicOperator,
    value: Scalar,
    pe: Scalar,
    *,
    compare: Scalar | None = None,
    fetch: bool = True,
    order: Order = "relaxed",
) -> Scalar | None:
    """Applies `op` to `pe`'s copy of a symmetric word of 32 or 64 bits, and gives its earlier value.

    "compare_swap" stores `value` if the word equals `compare`. Floats have "fetch", "set" and
    "add". With `fetch=False` it gives nothing, and is complete only after `quiet`.
    """
    dtype = _word_type("word", word, (*_INTEGERS, tl.float32, tl.float64))
    ops = ("fetch", "set", "add") + (("compare_swap", "and", "or", "xor") if dtype.is_int() else ())
    _code(f"op for {dtype}", op, ops)
    if (compare is None) == (op == "compare_swap"):
        raise TypeError('compare goes with "compare_swap", and with no other op')
    name: str = op
    if op == "set" and fetch is True:
        name = "swap"
    elif op == "add" and dtype.is_floating():
        name = "float_add"
    width = dtype.primitive_bitwidth
    bits = tl.int32 if width == 32 else tl.int64
    earlier = call(
        f"{'fetch' if _flag('fetch', fetch) else 'update'}_{width}",
        ctx,
        word,
        _ATOMIC_OPS.index(name),
        apply(tl.cast, number("value", value, dtype), bits, bitcast=True),
        0 if compare is None else number("compare", compare, dtype),
        _code("order", order, _ORDERS),
        number("pe", pe),
    )
    if not fetch:
        return None
    return apply(tl.cast, from_first_thread(apply(tl.cast, earlier, bits)), dtype, bitcast=True)


@builtin
def wait_until(ctx: Context, word: Scalar, cmp: Comparison, value: Scalar) -> Scalar:
    """Waits until this PE's copy of a symmetric integer compares so, and gives what it saw.

    What preceded that update is then visible. The wait also ends if the job fails.
    """
    dtype, code, value = _condition(word, cmp, value)
    return from_first_thread(apply(tl.cast, call(f"wait_{dtype}", ctx, word, code, value), dtype))


@builtin
def test(ctx: Context, word: Scalar, cmp: Comparison, value: Scalar) -> Scalar:
    """Whether `wait_until` would return at once."""
    dtype, code, value = _condition(word, cmp, value)
    return _truth(from_first_thread(call(f"test_{dtype}", ctx, word, code, value)))


@builtin
def job_failed(ctx: Context) -> Scalar:
    """Whether the job has failed. A loop of your own that waits for a peer must then end."""
    return _truth(from_first_thread(call("job_failed", ctx)))


@builtin
def fence(ctx: Context) -> None:
    """The program's earlier puts and atomics reach each PE before its later ones."""
    call("fence", ctx)


@builtin
def quiet(ctx: Context) -> None:
    """Waits until the program's earlier operations are complete, and visible to every PE."""
    call("quiet", ctx)


@builtin
def barrier(ctx: Context) -> None:
    """A `quiet`, and a wait for all members. One program on each member calls it at a time."""
    call("barrier", ctx)
