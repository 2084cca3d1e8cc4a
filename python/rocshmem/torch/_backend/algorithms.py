"""PyTorch's collectives, made from the library's. Their arguments have been checked.

The library compares the ranks' kinds of call, sizes, roots and operators. Where each rank knows only
some sizes, `_longest_part` compares them.
"""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import rocshmem
from rocshmem._team import Operator

from .links import Link
from .tensors import apart, as_bytes, is_dense, overwrite, readable, store, writable

# The most that a round of an uneven exchange takes for its padding, in each direction.
ROUND_BYTES = 32 << 20

OPERATORS: dict[str, Operator] = {
    "SUM": "sum",
    "AVG": "avg",
    "PRODUCT": "prod",
    "MIN": "min",
    "MAX": "max",
    "BAND": "and",
    "BOR": "or",
    "BXOR": "xor",
}
_ON_BOOLS: dict[Operator, Operator] = {"sum": "max", "prod": "min"}


class Reduction:
    """An operator on a dtype, in terms of those that the library has."""

    __slots__ = ("divides", "factor", "is_direct", "op", "splits")

    def __init__(self, op: Any, dtype: torch.dtype) -> None:
        name = op.op.name
        self.op = OPERATORS["SUM" if name == "PREMUL_SUM" else name]
        is_bitwise = self.op in ("and", "or", "xor")
        if (
            (dtype.is_floating_point and is_bitwise)
            or (dtype.is_complex and self.op not in ("sum", "avg"))
            or (dtype in (torch.bool, torch.uint64) and self.op == "avg")
            or (name == "PREMUL_SUM" and not dtype.is_floating_point)
        ):
            raise TypeError(f"ReduceOp.{name} does not take {dtype}")
        # Older releases of PyTorch give the factor in no other way.
        self.factor = op.__getstate__()[1] if name == "PREMUL_SUM" else None
        self.divides = self.op == "avg" and not (dtype.is_floating_point or dtype.is_complex)
        # No dtype holds a sum of int64s, so each goes as its quotient and remainder by the ranks.
        self.splits = self.divides and dtype == torch.int64
        if self.divides:
            self.op = "sum"
        elif dtype == torch.bool:
            self.op = _ON_BOOLS.get(self.op, self.op)
        # Whether the library can work on a dense tensor as it is.
        self.is_direct = dtype.itemsize > 1 and not (
            dtype.is_complex or self.divides or self.factor is not None
        )

    def operands(self, link: Link, flat: Tensor) -> Tensor:
        if flat.is_floating_point() and flat.itemsize == 1:
            flat = flat.float()
        elif self.splits:
            flat = _split(flat, link.world.n_pes)
        elif self.divides:
            # The sum may not fit the dtype, though the average does.
            flat = flat.long()
        return _as_numbers(flat if self.factor is None else flat * self.factor)

    def finish(self, link: Link, flat: Tensor, results: Tensor) -> None:
        if self.splits:
            results = _average_of_split(results, link.world.n_pes)
        elif self.divides:
            results = results.div(link.world.n_pes, rounding_mode="trunc")
        store(_as_numbers(flat), results)


def _split(flat: Tensor, n_pes: int) -> Tensor:
    """Each element's quotient and then its remainder. Rounded towards 0, `n_pes` quotients fit a sum."""
    quotients = flat.div(n_pes, rounding_mode="trunc")
    return torch.stack([quotients, flat - quotients * n_pes], 1).view(-1)


def _average_of_split(sums: Tensor, n_pes: int) -> Tensor:
    """The exact averages, rounded towards 0, from the ranks' sums of what `_split` gives."""
    quotients, remainders = sums[0::2], sums[1::2]
    floors = quotients + remainders.div(n_pes, rounding_mode="floor")
    return floors + ((floors < 0) & (remainders % n_pes != 0))


def _as_numbers(flat: Tensor) -> Tensor:
    if flat.is_complex():
        return torch.view_as_real(flat).view(-1)
    return as_bytes(flat) if flat.dtype == torch.bool else flat


def barrier(link: Link) -> None:
    # A reduction, so that the library compares it with the other ranks' collectives.
    word = torch.empty(1, dtype=torch.uint32, device=link.device)
    link.all_reduce(word, "xor")


def all_reduce(link: Link, tensor: Tensor, reduction: Reduction) -> None:
    if reduction.is_direct and is_dense(tensor):
        link.all_reduce(tensor, reduction.op)
        return
    flat = readable(tensor)
    numbers = reduction.operands(link, flat)
    link.all_reduce(numbers, reduction.op)
    reduction.finish(link, flat, numbers)
    store(tensor, flat)


def sum_sparse(link: Link, tensor: Tensor) -> None:
    link.wait()
    own, n_pes = tensor.detach().coalesce(), link.world.n_pes
    counts = _integers(link, [0] * n_pes)
    all_gather_single(link, counts, _integers(link, [own._nnz()]))
    lengths = _read(link, counts)
    indices = own.indices().new_empty((sum(lengths), own.sparse_dim()))
    values = own.values().new_empty((sum(lengths), *own.values().shape[1:]))
    exchange(link, indices.split_with_sizes(lengths), [own.indices().t()] * n_pes)
    exchange(link, values.split_with_sizes(lengths), [own.values()] * n_pes)
    link.wait()
    total = torch.sparse_coo_tensor(indices.t(), values, own.shape, check_invariants=True)
    with torch.no_grad():
        tensor.copy_(total.coalesce())


def reduce(link: Link, tensor: Tensor, reduction: Reduction, root: int) -> None:
    # This lets the library compare the roots.
    broadcast(link, torch.empty(1, dtype=torch.uint8, device=link.device), root)
    all_reduce(link, tensor if link.world.my_pe == root else tensor.detach().clone(), reduction)


def reduce_scatter_single(link: Link, out: Tensor, tensor: Tensor, reduction: Reduction) -> None:
    flat, numbers = writable(out), reduction.operands(link, readable(tensor))
    results = _as_numbers(flat)
    if results.dtype != numbers.dtype or reduction.splits:
        results = numbers.new_empty(len(numbers) // link.world.n_pes)
    numbers = apart(numbers, results, -link.world.my_pe * results.nbytes)
    link.reduce_scatter(results, numbers, reduction.op)
    reduction.finish(link, flat, results)
    store(out, flat)


def reduce_scatter(link: Link, out: Tensor, parts: Sequence[Tensor], reduction: Reduction) -> None:
    joined = torch.cat([as_bytes(readable(part)) for part in parts]).view(out.dtype)
    if all(part.numel() == out.numel() for part in parts):
        reduce_scatter_single(link, out, joined, reduction)
        return
    _longest_part(link, [out.nbytes] * len(parts), [part.nbytes for part in parts])
    all_reduce(link, joined, reduction)
    store(out, joined.split_with_sizes([part.numel() for part in parts])[link.world.my_pe])


def broadcast(link: Link, tensor: Tensor, root: int) -> None:
    is_root = link.world.my_pe == root
    flat = readable(tensor) if is_root else writable(tensor)
    link.broadcast(as_bytes(flat), root)
    if not is_root:
        store(tensor, flat)


def all_gather_single(link: Link, out: Tensor, tensor: Tensor) -> None:
    flat = writable(out)
    own = apart(readable(tensor), flat, link.world.my_pe * tensor.nbytes)
    link.all_gather(as_bytes(flat), as_bytes(own))
    store(out, flat)


def all_gather(link: Link, outs: Sequence[Tensor], tensor: Tensor) -> None:
    if any(out.numel() != tensor.numel() for out in outs):
        exchange(link, outs, [readable(tensor)] * len(outs))
        return
    rows = tensor.new_empty((len(outs), tensor.numel()))
    all_gather_single(link, rows, tensor)
    for out, row in zip(outs, rows):
        store(out, row)


def all_to_all_single(
    link: Link, out: Tensor, tensor: Tensor, counts: tuple[list[int], list[int]] | None
) -> None:
    """`counts` has the elements that come from each rank and go to each, unless all are equal."""
    flat = writable(out)
    source = apart(readable(tensor), flat)
    if counts is None:
        link.all_to_all(as_bytes(flat), as_bytes(source))
    else:
        exchange(link, flat.split_with_sizes(counts[0]), source.split_with_sizes(counts[1]))
    store(out, flat)


def exchange(link: Link, outs: Sequence[Tensor], parts: Sequence[Tensor]) -> None:
    """An all-to-all of parts that may have any sizes, in rounds that pad them to one size."""
    me, n_pes = link.world.my_pe, link.world.n_pes
    longest = _longest_part(link, [it.nbytes for it in outs], [it.nbytes for it in parts])
    flats = [writable(out) for out in outs]
    dests, sources = [as_bytes(it) for it in flats], [as_bytes(readable(it)) for it in parts]
    peers = [pe for pe in range(n_pes) if pe != me]
    # Rows of whole 16-byte chunks keep the library's copies aligned.
    step = ROUND_BYTES // n_pes // 16 * 16
    for start in range(0, longest, step):
        width = min(step, -(-(longest - start) // 16) * 16)
        sent, received = torch.empty((2, n_pes, width), dtype=torch.uint8, device=link.device)
        for pe in peers:
            source = sources[pe][start : start + width]
            overwrite(sent[pe, : len(source)], source)
        link.all_to_all(received, sent)
        for pe in peers:
            dest = dests[pe][start : start + width]
            overwrite(dest, received[pe, : len(dest)])
    store(dests[me], sources[me])
    for out, flat in zip(outs, flats):
        store(out, flat)


def _longest_part(link: Link, expected: list[int], sent: list[int]) -> int:
    """The most bytes that any rank sends to another. All raise if some rank expects other sizes."""
    link = link.for_sizes or link
    world, me = link.world, link.world.my_pe
    # Each rank's longest part, and a sum of hashes in which the two views of a part cancel.
    words = [0] * (world.n_pes + 1)
    words[me] = max(sent[:me] + sent[me + 1 :], default=0)
    for pe in range(world.n_pes):
        words[-1] += hash((me, pe, sent[pe])) % 2**40 - hash((pe, me, expected[pe])) % 2**40
    sums = _integers(link, words)
    link.all_reduce(sums.view(torch.uint64), "sum")
    *longest, imbalance = _read(link, sums)
    if imbalance != 0:
        told = world.all_gather_bytes("compare sizes", json.dumps([expected, sent]).encode())
        sizes = [json.loads(it) for it in told]
        raise rocshmem.MismatchError(
            next(
                f"rank {source} sends {count} bytes to rank {dest}, which expects {wanted}"
                for source, (_, counts) in enumerate(sizes)
                for dest, count in enumerate(counts)
                if count != (wanted := sizes[dest][0][source])
            )
        )
    return max(longest)


def _integers(link: Link, values: list[int]) -> Tensor:
    link.wait()
    return torch.tensor(values, dtype=torch.int64, device=link.device)


def _read(link: Link, integers: Tensor) -> list[int]:
    link.wait()
    return integers.tolist()
