"""Symmetric tensors and their handles, with the names of PyTorch's symmetric memory."""

import dataclasses
import itertools
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch.utils.dlpack import from_dlpack

import rocshmem

from ._teams import CPU, Device, Group, agree_on_team, current_stream, get_world, process_group

# As large as PyTorch's, and with room for so many channels in any group.
LEAST_SIGNAL_PAD_BYTES = 9216
LEAST_CHANNELS = 32


@dataclasses.dataclass
class _Allocation:
    array: rocshmem.Array
    # Its place among its world's allocations, which is the same on all ranks.
    number: int
    # By group, or for all ranks by world. A destroyed group's handle must not keep its team.
    handles: "weakref.WeakKeyDictionary[object, Handle]" = dataclasses.field(
        default_factory=weakref.WeakKeyDictionary
    )


_allocations: weakref.WeakKeyDictionary[torch.UntypedStorage, _Allocation]
_allocations = weakref.WeakKeyDictionary()
_numbers: defaultdict[str, "itertools.count[int]"] = defaultdict(itertools.count)


def empty(
    *size: int | Sequence[int], dtype: torch.dtype | None = None, device: Device = None
) -> torch.Tensor:
    """Like `torch.empty`, in the symmetric heap. Every rank calls it, with the same size."""
    return _allocate(size, dtype, device, is_zeroed=False)


def zeros(
    *size: int | Sequence[int], dtype: torch.dtype | None = None, device: Device = None
) -> torch.Tensor:
    """Like `empty`. On return the zeros are in place on every rank."""
    return _allocate(size, dtype, device, is_zeroed=True)


def _allocate(
    size: tuple[int | Sequence[int], ...],
    dtype: torch.dtype | None,
    device: Device,
    is_zeroed: bool,
) -> torch.Tensor:
    like = torch.empty(*size, dtype=dtype, device="meta")  # type: ignore[arg-type]
    world = get_world(device)
    array = (world.zeros if is_zeroed else world.empty)(max(like.nbytes, 1), "uint8")
    tensor = _view(array, like.shape, like.dtype, 0)
    _allocations[tensor.untyped_storage()] = _Allocation(array, next(_numbers[world.device]))
    return tensor


def _view(
    array: rocshmem.Array, sizes: Sequence[int], dtype: torch.dtype, offset: int
) -> torch.Tensor:
    """A tensor that starts `offset` elements into `array`, and keeps it alive."""
    like = torch.empty(sizes, dtype=dtype, device="meta")
    if offset < 0 or offset * dtype.itemsize + like.nbytes > array.nbytes:
        raise ValueError(
            f"{list(sizes)} of {dtype} at offset {offset} do not fit in {array.nbytes} bytes"
        )
    storage = from_dlpack(array).untyped_storage()
    tensor = torch.empty(0, dtype=dtype, device=storage.device)
    return tensor.set_(storage, offset, like.shape, like.stride())


def rendezvous(tensor: torch.Tensor, group: Group = None) -> "Handle":
    """The handle of a symmetric tensor's allocation among the ranks of `group`, by default all.

    The first call for an allocation and a group is collective over all ranks, each of which names
    its own group. Later ones return the same handle, and send nothing.
    """
    allocation = _allocations.get(tensor.untyped_storage())
    if allocation is None:
        raise ValueError("the tensor is not symmetric: it must come from empty or zeros")
    group = None if group is None else process_group(group)
    key = allocation.array._world if group is None else group
    if key not in allocation.handles:
        team = agree_on_team(tensor.get_device(), group, allocation.number)
        allocation.handles[key] = Handle(team, allocation.array, tensor.device)
    return allocation.handles[key]


class Handle:
    """One allocation's copies in a group, and their signal pads. `rendezvous` makes it.

    Attributes:
        rank, world_size: This rank's number in the group, and the group's size.
        buffer_size, signal_pad_size: In bytes.
        team: The group as a `rocshmem.Team`, whose puts and gets reach other hosts too.

    A barrier or signal that lasts as long as its `timeout_ms` fails the job, and raises `JobError`.
    The time counts from the end of the stream's earlier work, and 0 leaves only `ROCSHMEM_TIMEOUT`.
    The host keeps that time, so it waits for a call that has a limit, and no graph can capture one.
    """

    # There is no multicast address, which PyTorch also tells by 0.
    multicast_ptr = 0
    # Each tensor has an allocation of its own.
    offset = 0

    def __init__(self, team: rocshmem.Team, buffer: rocshmem.Array, device: torch.device) -> None:
        self.team, self.rank, self.world_size = team, team.my_pe, team.n_pes
        self.buffer_size = buffer.nbytes
        self.signal_pad_size = max(LEAST_SIGNAL_PAD_BYTES, 4 * LEAST_CHANNELS * team.world.n_pes)
        self._buffer, self._device = buffer, device
        self._index = CPU if device.type == "cpu" else device.index
        # Word `channel * world_size + source` counts the signals that have not been awaited.
        self._pad = team.world.zeros(self.signal_pad_size // 4, "int32")
        # PyTorch's copy would wait for the stream, and not heed Ctrl-C.
        self._await_stream()
        # Made now, since a graph's capture could not copy them to the GPU.
        self._tables = torch.tensor([self.buffer_ptrs, self.signal_pad_ptrs], device=device)

    @cached_property
    def buffer_ptrs(self) -> list[int]:
        """The address of each rank's copy, or 0 where that is not mapped."""
        return self._addresses(self._buffer)

    @cached_property
    def signal_pad_ptrs(self) -> list[int]:
        """The address of each rank's signal pad, or 0 where that is not mapped."""
        return self._addresses(self._pad)

    @cached_property
    def buffer_ptrs_dev(self) -> int:
        """The address of a copy of `buffer_ptrs` on the device."""
        return self._tables[0].data_ptr()

    @cached_property
    def signal_pad_ptrs_dev(self) -> int:
        """The address of a copy of `signal_pad_ptrs` on the device."""
        return self._tables[1].data_ptr()

    def get_buffer(
        self, rank: int, sizes: Sequence[int], dtype: torch.dtype, storage_offset: int = 0
    ) -> torch.Tensor:
        """A view of a mapped rank's copy, which starts `storage_offset` elements into it."""
        return _view(self._mapped(self._buffer, rank), sizes, dtype, storage_offset)

    def get_remote_tensor(
        self, peer: int, sizes: Sequence[int], dtype: torch.dtype
    ) -> torch.Tensor:
        """A view of a mapped rank's copy, from its start."""
        return self.get_buffer(peer, sizes, dtype)

    def get_signal_pad(
        self,
        rank: int,
        sizes: Sequence[int] = (),
        dtype: torch.dtype | None = None,
        storage_offset: int = 0,
    ) -> torch.Tensor:
        """A view of a mapped rank's signal pad; by default of all of it, as `torch.uint32`."""
        dtype = dtype or torch.uint32
        sizes = sizes or (self.signal_pad_size // dtype.itemsize - storage_offset,)
        return _view(self._mapped(self._pad, rank), sizes, dtype, storage_offset)

    def barrier(self, channel: int = 0, timeout_ms: int = 0) -> None:
        """Holds the current stream until every rank's has come here. Channels share one order."""
        if torch.compiler.is_compiling():
            return _outside_the_graph(self.barrier)(channel, timeout_ms)
        if timeout_ms != 0:
            return self._within(timeout_ms, self.barrier, channel=channel)
        self._signal(channel, self.rank)
        self.team.barrier(stream=self._after_puts())

    def put_signal(self, dst_rank: int, channel: int = 0, timeout_ms: int = 0) -> None:
        """Signals a rank, after the current stream's earlier work and its puts."""
        if torch.compiler.is_compiling():
            return _outside_the_graph(self.put_signal)(dst_rank, channel, timeout_ms)
        if timeout_ms != 0:
            return self._within(timeout_ms, self.put_signal, dst_rank=dst_rank, channel=channel)
        self._check_rank(dst_rank)
        signal, stream = self._signal(channel, self.rank), self._after_puts()
        self.team.quiet(stream=stream)
        self.team.atomic(signal, "add", 1, dst_rank, stream=stream)

    def wait_signal(self, src_rank: int, channel: int = 0, timeout_ms: int = 0) -> None:
        """Holds the current stream until a rank has signalled, and consumes that signal."""
        if torch.compiler.is_compiling():
            return _outside_the_graph(self.wait_signal)(src_rank, channel, timeout_ms)
        if timeout_ms != 0:
            return self._within(timeout_ms, self.wait_signal, src_rank=src_rank, channel=channel)
        signal, stream = self._signal(channel, src_rank), current_stream(self._index)
        self.team.wait_until(signal, ">", 0, stream=stream)
        self.team.atomic(signal, "add", -1, self.rank, stream=stream)
        # The next wait must not see this signal again.
        self.team.quiet(stream=stream)

    def _within(self, timeout_ms: int, call: Callable[..., None], **arguments: int) -> None:
        """Makes `call` and waits for its end. At the limit a timer fails the job, which ends it."""
        if timeout_ms < 0:
            raise ValueError(f"timeout_ms is {timeout_ms}, but must be positive, or 0 for no limit")
        if self._index != CPU and torch.cuda.is_current_stream_capturing():
            raise ValueError("a graph cannot capture a call with timeout_ms: use ROCSHMEM_TIMEOUT")
        listed = ", ".join(f"{name}={value}" for name, value in arguments.items())
        cause = f"timed out after {timeout_ms} ms in {call.__name__}({listed})"
        limit = min(timeout_ms / 1000, threading.TIMEOUT_MAX)
        timer = threading.Timer(limit, self.team.world.abort, [cause])
        self._await_stream()
        try:
            timer.start()
            call(**arguments)
            self._await_stream()
        finally:
            timer.cancel()

    def _await_stream(self) -> None:
        stream = current_stream(self._index)
        if stream is not None:
            # Unlike PyTorch's wait, this one heeds Ctrl-C and raises if the job has failed.
            self.team.world._native.synchronize(stream)

    def _after_puts(self) -> int | None:
        """The current stream, whose calls would not complete the team's blocking puts."""
        self.team.quiet()
        return current_stream(self._index)

    def _check_rank(self, rank: int) -> None:
        if not 0 <= rank < self.world_size:
            raise ValueError(f"there is no rank {rank} in a group of {self.world_size}")

    def _signal(self, channel: int, source: int) -> rocshmem.Array:
        self._check_rank(source)
        channels = self.signal_pad_size // 4 // self.world_size
        if not 0 <= channel < channels:
            raise ValueError(f"there is no channel {channel}: the signal pad has {channels}")
        return self._pad[channel * self.world_size + source]

    def _mapped(self, array: rocshmem.Array, rank: int) -> rocshmem.Array:
        self._check_rank(rank)
        peer = self.team.peer(array, rank)
        if peer is None:
            raise ValueError(f"rank {rank} is not mapped: use handle.team.put and handle.team.get")
        return peer

    def _addresses(self, array: rocshmem.Array) -> list[int]:
        peers = (self.team.peer(array, rank) for rank in range(self.world_size))
        return [0 if peer is None else peer.address for peer in peers]


def _outside_the_graph(method: Callable[..., None]) -> Callable[..., None]:
    reason = "a compiled graph could move loads and stores across a barrier or a signal"
    return torch.compiler.disable(method, reason=reason)  # type: ignore[no-any-return, no-untyped-call]
