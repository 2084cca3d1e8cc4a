"""The world of each device's symmetric tensors, and the team of each process group in it."""

import contextlib
import json
import weakref
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _resolve_process_group

import rocshmem
from rocshmem._init import launchers_world

Group = dist.ProcessGroup | str | None
Device = torch.device | str | int | None

# What `Tensor.get_device` gives for a CPU tensor.
CPU = -1

# `torch.cuda.current_stream` takes longer than a kernel launch. A build without GPUs lacks this.
raw_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", int)

# Both are by the GPU's ordinal, or CPU. Ranks that all hold a group all have its team.
worlds: dict[int, rocshmem.World] = {}
_teams: weakref.WeakKeyDictionary[dist.ProcessGroup, dict[int, rocshmem.Team]]
_teams = weakref.WeakKeyDictionary()


def get_world(device: Device = None) -> rocshmem.World:
    """The world that holds the symmetric tensors of `device`, by default PyTorch's default device.

    The first call is collective. It joins the ranks of `torch.distributed` if that is
    initialized. Otherwise it takes the world of `rocshmem.init()`, or makes that.
    """
    device = torch.get_default_device() if device is None else torch.device(device)
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"symmetric tensors are on cpu or cuda, and not on {device}")
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    index = CPU if device.type == "cpu" else device.index
    if index not in worlds:
        # Joining makes that GPU the current one.
        with contextlib.nullcontext() if index == CPU else torch.cuda.device(index):
            if dist.is_initialized():
                worlds[index] = rocshmem.init(group=dist.group.WORLD, device=device)
            else:
                worlds[index] = launchers_world("cpu" if index == CPU else f"cuda:{index}")
        worlds[index]._on_finalize = lambda: _forget(index)
    return worlds[index]


def _forget(index: int) -> None:
    del worlds[index]
    for teams in _teams.values():
        teams.pop(index, None)


def synchronize() -> None:
    """Waits for the GPUs that have symmetric tensors, and raises `JobError` if a job has failed."""
    for world in worlds.values():
        world._synchronize()


def current_stream(index: int) -> int | None:
    """A call's stream argument. Calls on the CPU block, as PyTorch's own do."""
    return None if index == CPU else raw_stream(index)


def process_group(group: dist.ProcessGroup | str) -> dist.ProcessGroup:
    if isinstance(group, str):
        return _resolve_process_group(dist.distributed_c10d.GroupName(group))
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"group is {group!r}, and no process group that this rank belongs to")
    return group


def team_of(tensor: torch.Tensor, group: Group) -> rocshmem.Team:
    """The team for a collective on `tensor`."""
    if group is None:
        return get_world(tensor.device)
    group = process_group(group)
    try:
        return _teams[group][tensor.get_device()]
    except KeyError:
        if group is not dist.group.WORLD:
            raise ValueError(
                f"group {group.group_name} needs a rendezvous with a tensor on {tensor.device}"
            ) from None
    world = get_world(tensor.device)
    if (world.my_pe, world.n_pes) != (group.rank(), group.size()):
        raise ValueError("the symmetric tensors were made for other ranks than the default group's")
    _teams.setdefault(group, {})[tensor.get_device()] = world
    return world


def agree_on_team(index: int, group: dist.ProcessGroup | None, allocation: int) -> rocshmem.Team:
    """Collective over the world, whose ranks may name different groups, and one `allocation`."""
    world = worlds[index]
    everyone = list(range(world.n_pes))
    members = everyone if group is None else dist.get_process_group_ranks(group)
    team = world if members == everyone or group is None else _teams.get(group, {}).get(index)
    own = [allocation, members, team is None]
    calls = [
        json.loads(it) for it in world.all_gather_bytes("rendezvous", json.dumps(own).encode())
    ]
    for rank, (tensor, ranks, _) in enumerate(calls):
        if tensor != calls[0][0]:
            raise rocshmem.MismatchError(
                f"ranks 0 and {rank} bring different tensors to rendezvous"
            )
        if rank not in ranks or any(it >= len(calls) or calls[it][1] != ranks for it in ranks):
            raise rocshmem.MismatchError(
                f"rank {rank} brings the group {ranks} to rendezvous, but not all of those ranks do"
            )
    if any(lacks_team for *_, lacks_team in calls):
        needs_team = any(calls[rank][2] for rank in members)
        colour = min(members) if needs_team else None
        team = world.split(colour, members.index(world.my_pe)) or team
    assert team is not None
    if group is not None:
        _teams.setdefault(group, {})[index] = team
    return team
