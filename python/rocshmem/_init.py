"""The ways in which PEs meet."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from . import _native
from ._errors import InitError
from ._world import World, _open

# A unique id, this PE's number, and the number of PEs.
_Meeting = tuple[bytes, int, int]


def unique_id() -> bytes:
    """An id for one `init`. The process that will be PE 0 makes it, and passes it on privately."""
    return _native.unique_id(None)


def init(
    *,
    device: object = None,
    comm: Any = None,
    group: Any = None,
    store: Any = None,
    unique_id: bytes | None = None,
    pe: int | None = None,
    n_pes: int | None = None,
    timeout: timedelta | None = None,
) -> World:
    """Joins a job, and makes the PE's GPU current. Collective.

    By default the PEs are those that torchrun, `rocshmem run`, mpirun or srun has started, or else
    this process alone. They can also be the ranks of an mpi4py `comm` or a `torch.distributed`
    `group`; or `n_pes` processes, each with its number `pe`, that share a `unique_id` or a
    `torch.distributed` `store`.

    `device` is "cpu", "cuda", "cuda:1" or a `torch.device`. By default a PE takes the current GPU,
    or picks one, or without any runs on the CPU.

    A wait that lasts as long as `timeout`, or as `ROCSHMEM_TIMEOUT`, fails the job.
    """
    wants_gpu, ordinal = _parse_device(device)
    ways = {"comm": comm, "group": group, "store": store, "unique_id": unique_id}
    given = [name for name, way in ways.items() if way is not None]
    if len(given) > 1:
        raise TypeError(f"init takes one way to meet, but was given {' and '.join(given)}")
    if not (store is None and unique_id is None) == (pe is None) == (n_pes is None):
        raise TypeError("pe and n_pes go together, and with a unique_id or a store")

    meeting: _Meeting | None
    if pe is None or n_pes is None:
        if comm is not None:
            meeting = _over_mpi(comm)
        else:
            meeting = _across_hosts() if group is None else _over_group(group)
    elif not 0 <= pe < n_pes:
        raise ValueError(f"pe is {pe}, but there are {n_pes} PEs")
    else:
        meeting = _over_store(store, pe, n_pes) if unique_id is None else (unique_id, pe, n_pes)
    world = World(_native.World(meeting, wants_gpu, ordinal, timeout, None))
    world._is_the_launchers = not given
    return world


def launchers_world(device: str) -> World:
    """The newest open world of the launcher's PEs in which each has its `device`, or a new one.

    Collective.
    """
    for world in [world for world in reversed(_open) if world._is_the_launchers]:
        verdicts = world.all_gather_bytes("choose a world", bytes([world.device == device]))
        if all(verdict[0] for verdict in verdicts):
            return world
    return init(device=device)


def _parse_device(device: object) -> tuple[bool | None, int | None]:
    """Whether it is a GPU, and which."""
    if device is None:
        return None, None
    name = f"cuda:{device}" if type(device) is int else str(device).strip().lower()
    match = re.fullmatch(r"cpu|(cuda)(?::([0-9]+))?", name)
    if not match:
        raise ValueError(f"device is {device!r}, but must be like 'cpu', 'cuda' or 'cuda:1'")
    return bool(match[1]), int(match[2]) if match[2] else None


def _meet(pe: int, hosts: list[bytes], broadcast: Callable[[bytes], bytes]) -> bytes:
    """The unique id that PE 0 makes for `hosts`. Its failure to do so reaches all."""
    offer = b""
    if pe == 0:
        try:
            offer = b"+" + _native.unique_id(hosts)
        except InitError as error:
            offer = b"-" + str(error).encode()
    offer = broadcast(offer)
    if offer[:1] != b"+":
        raise InitError(f"on PE 0: {offer[1:].decode()}")
    return offer[1:]


def _over_mpi(comm: Any) -> _Meeting:
    pe, hosts = comm.Get_rank(), comm.gather(_native.host_id())
    return _meet(pe, hosts, comm.bcast), pe, comm.Get_size()


def _over_store(store: Any, pe: int, n_pes: int) -> _Meeting:
    # A store may serve several meetings, and outlives the workers that torchrun restarts.
    prefix = f"rocshmem/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
    prefix += f"/{store.add(f'{prefix}/meetings/{pe}', 1)}"
    store.set(f"{prefix}/host/{pe}", _native.host_id())
    hosts = [store.get(f"{prefix}/host/{other}") for other in range(n_pes if pe == 0 else 0)]

    def broadcast(offer: bytes) -> bytes:
        if pe == 0:
            store.set(f"{prefix}/id", offer)
        return bytes(store.get(f"{prefix}/id"))

    return _meet(pe, hosts, broadcast), pe, n_pes


def _over_group(group: Any) -> _Meeting:
    dist = importlib.import_module("torch.distributed")
    pe = dist.get_rank(group)
    if pe < 0:
        raise ValueError("this process is not in the group")
    # The group's own collectives would start NCCL, and need a current GPU.
    store = dist.distributed_c10d._get_process_group_store(group)
    return _over_store(store, pe, dist.get_world_size(group))


def _across_hosts() -> _Meeting | None:
    """For launchers that give PEs on several hosts no secret, but a channel to agree on one."""
    variable = os.environ.get

    def spans_hosts(local: str, total: str) -> bool:
        return variable(local) not in (None, variable(total))

    if variable("ROCSHMEM_JOB_SECRET") or variable("ROCSHMEM_PE"):
        return None
    if variable("TORCHELASTIC_RUN_ID") and spans_hosts("LOCAL_WORLD_SIZE", "WORLD_SIZE"):
        dist = importlib.import_module("torch.distributed")
        if dist.is_initialized():
            return _over_group(dist.group.WORLD)
        return _over_store(*next(dist.rendezvous("env://")))
    is_open_mpi = spans_hosts("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE")
    is_hydra = spans_hosts("MPI_LOCALNRANKS", "PMI_SIZE")
    if (is_open_mpi or is_hydra) and importlib.util.find_spec("mpi4py"):
        return _over_mpi(importlib.import_module("mpi4py.MPI").COMM_WORLD)
    return None
