"""Collectives on the current stream.

Each is also an operator in `torch.ops.rocshmem`, which is what `torch.compile` sees. Eager calls go
around the dispatcher, which takes longer than the kernel. A compiled graph may pass an operator a
copy of a symmetric tensor, so ordinary tensors work too, if every rank has one.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _increment_version
from torch.autograd.graph import increment_version
from torch.compiler import is_compiling

import rocshmem
from rocshmem import _native
from rocshmem._team import Operator

from ._backend.algorithms import OPERATORS
from ._teams import CPU, Group, current_stream, raw_stream, team_of, worlds

Op = Operator | dist.ReduceOp | dist.ReduceOp.RedOpType


def _place(tensor: torch.Tensor, group: Group) -> tuple[rocshmem.Team, int | None]:
    index = tensor.get_device()
    team = worlds.get(index) if group is None else None
    return team or team_of(tensor, group), current_stream(index)


def _operator(op: Op) -> Operator:
    if isinstance(op, str):
        return op
    name = getattr(getattr(op, "op", op), "name", None)
    if name not in OPERATORS:
        raise ValueError(f"op is {op!r}, which symmetric collectives lack")
    return OPERATORS[name]


def _name(group: Group) -> str | None:
    return group if group is None or isinstance(group, str) else group.group_name


def all_reduce_(tensor: torch.Tensor, op: Op = "sum", group: Group = None) -> torch.Tensor:
    """Reduces `tensor` in place, and returns it.

    `op` is "sum", "avg", "prod", "min", "max", "and", "or", "xor" or such a `ReduceOp`. `group` is
    a process group or its name; one that lacks some ranks needs a `rendezvous` first.
    """
    if is_compiling():
        torch.ops.rocshmem.all_reduce_(tensor, _operator(op), _name(group))
        return tensor
    # The host's time limits a run of short sums, and each Python function would add a few percent.
    # So this goes around `_all_reduce_`, `Team` and PyTorch's wrappers.
    index = tensor.get_device()
    team = (worlds.get(index) if group is None else None) or team_of(tensor, group)
    stream = None if index == CPU else raw_stream(index)
    name = op if isinstance(op, str) else _operator(op)
    _native.reduce(team._team, "all", tensor, tensor, name, stream)
    _increment_version((tensor,))
    return tensor


def all_reduce(tensor: torch.Tensor, op: Op = "sum", group: Group = None) -> torch.Tensor:
    """The reduction of `tensor`, as a new ordinary tensor."""
    if is_compiling():
        result: torch.Tensor = torch.ops.rocshmem.all_reduce(tensor, _operator(op), _name(group))
        return result
    return _all_reduce(tensor, _operator(op), group)


def reduce_scatter(
    out: torch.Tensor, tensor: torch.Tensor, op: Op = "sum", group: Group = None
) -> torch.Tensor:
    """Leaves this rank's portion of the reduction of `tensor` in `out`, and returns that."""
    call = torch.ops.rocshmem.reduce_scatter if is_compiling() else _reduce_scatter
    call(out, tensor, _operator(op), _name(group))
    return out


def all_gather(out: torch.Tensor, tensor: torch.Tensor, group: Group = None) -> torch.Tensor:
    """Fills `out` with every rank's `tensor`, in the ranks' order, and returns it."""
    (torch.ops.rocshmem.all_gather if is_compiling() else _all_gather)(out, tensor, _name(group))
    return out


def all_to_all(out: torch.Tensor, tensor: torch.Tensor, group: Group = None) -> torch.Tensor:
    """Sends each rank its portion of `tensor`, and returns `out`, which has theirs."""
    (torch.ops.rocshmem.all_to_all if is_compiling() else _all_to_all)(out, tensor, _name(group))
    return out


def broadcast_(tensor: torch.Tensor, root: int, group: Group = None) -> torch.Tensor:
    """Copies the `tensor` of the group's rank `root` to the other ranks', and returns it."""
    (torch.ops.rocshmem.broadcast_ if is_compiling() else _broadcast_)(tensor, root, _name(group))
    return tensor


# PyTorch's names. Here the size chooses the algorithm.
one_shot_all_reduce = all_reduce
two_shot_all_reduce_ = all_reduce_


def _all_reduce_(tensor: torch.Tensor, op: Operator, group: Group) -> None:
    team, stream = _place(tensor, group)
    team.all_reduce(tensor, op, stream=stream)
    increment_version(tensor)


def _all_reduce(tensor: torch.Tensor, op: Operator, group: Group) -> torch.Tensor:
    team, stream = _place(tensor, group)
    out = _like(tensor)
    team.all_reduce(tensor, op, out=out, stream=stream)
    return out


def _reduce_scatter(out: torch.Tensor, tensor: torch.Tensor, op: Operator, group: Group) -> None:
    team, stream = _place(tensor, group)
    team.reduce_scatter(out, tensor, op, stream=stream)
    increment_version(out)


def _all_gather(out: torch.Tensor, tensor: torch.Tensor, group: Group) -> None:
    team, stream = _place(tensor, group)
    team.all_gather(out, tensor, stream=stream)
    increment_version(out)


def _all_to_all(out: torch.Tensor, tensor: torch.Tensor, group: Group) -> None:
    team, stream = _place(tensor, group)
    team.all_to_all(out, tensor, stream=stream)
    increment_version(out)


def _broadcast_(tensor: torch.Tensor, root: int, group: Group) -> None:
    team, stream = _place(tensor, group)
    team.broadcast(tensor, root, stream=stream)
    increment_version(tensor)


def _like(tensor: torch.Tensor, *_: object) -> torch.Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def _nothing(*_: object) -> None:
    return None


def _define(schema: str, call: Callable[..., Any], fake: Callable[..., Any] = _nothing) -> None:
    name, _, rest = schema.partition("(")
    qualified = f"rocshmem::{name}"
    torch.library.define(qualified, f"({rest}", tags=[torch.Tag.needs_contiguous_strides])
    torch.library.impl(qualified, ("cpu", "cuda"), call)
    torch.library.register_fake(qualified, fake)
    # The other ranks need this rank's call, even if it has no use for the result.
    torch.fx.node.has_side_effect(getattr(torch.ops.rocshmem, name).default)


_define("all_reduce_(Tensor(a!) tensor, str op, str? group) -> ()", _all_reduce_)
_define("all_reduce(Tensor tensor, str op, str? group) -> Tensor", _all_reduce, _like)
_define("reduce_scatter(Tensor(a!) out, Tensor tensor, str op, str? group) -> ()", _reduce_scatter)
_define("all_gather(Tensor(a!) out, Tensor tensor, str? group) -> ()", _all_gather)
_define("all_to_all(Tensor(a!) out, Tensor tensor, str? group) -> ()", _all_to_all)
_define("broadcast_(Tensor(a!) tensor, int root, str? group) -> ()", _broadcast_)
