"""A `Buffer`'s life: its world, and the memory of its two modes."""

from typing import Any, NoReturn

import torch
import torch.distributed as dist

import rocshmem

from ._calls import check_counts
from ._low_latency import LowLatencyMode
from ._normal import NormalMode
from ._streams import EventHandle, EventOverlap, turns_on

# Normal calls gain little from more than so much for each rank, or than the least. The widest
# tokens fit.
NORMAL_BYTES_PER_RANK = 40 << 20
LEAST_NORMAL_BYTES = 256 << 20

# Queued kernels and graphs may outlive the program's last reference to a buffer.
_open: set["Buffer"] = set()


class Buffer(NormalMode, LowLatencyMode):
    """The expert exchange of a group's ranks. Making one is collective over them alone.

    The ranks are those of a `torch.distributed` `group`, of an mpi4py `comm`, or else the launcher's.
    `num_nvl_bytes` are for normal calls, and `num_rdma_bytes` for low-latency ones, on any transport.
    `device` is as for `rocshmem.init`. The library chooses paths and queue pairs by itself, and keeps
    the memory until `destroy` or the process's exit, whatever the other arguments say.

    Attributes:
        rank, group_size: This rank's number in the group, and the group's size.
        world: The buffer's own `rocshmem.World`.
    """

    def __init__(
        self,
        group: dist.ProcessGroup | None = None,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        explicitly_destroy: bool = False,
        comm: Any = None,
        *,
        use_fabric: bool = False,
        enable_shrink: bool = False,
        device: object = None,
    ) -> None:
        if enable_shrink:
            self._refuse_masks()
        check_counts(num_nvl_bytes=num_nvl_bytes, num_rdma_bytes=num_rdma_bytes)
        if device is None and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            device = torch.cuda.current_device()
        elif device is None:
            device = "cuda" if torch.cuda.is_available() else "cpu"
        self.world = rocshmem.init(device=device, group=group, comm=None if group else comm)
        self.world._is_the_launchers = False  # It ends with this buffer.
        self.group, self.rank, self.group_size = group, self.world.my_pe, self.world.n_pes
        self.num_nvl_bytes, self.num_rdma_bytes = num_nvl_bytes, num_rdma_bytes
        self.low_latency_mode, self.explicitly_destroy = low_latency_mode, explicitly_destroy
        self.device = torch.device(self.world.device)
        self._turns = turns_on(self.device)
        most = max(LEAST_NORMAL_BYTES, NORMAL_BYTES_PER_RANK * self.group_size)
        try:
            self._open_normal(min(num_nvl_bytes, most))
            size = num_rdma_bytes if low_latency_mode else 0
            self._open_low_latency(size)
        except (rocshmem.MismatchError, rocshmem.HeapFullError):
            # All ranks have this error.
            self.world.finalize()
            raise
        _open.add(self)

    def synchronize(self) -> None:
        """Waits for the GPU, and raises `JobError` if the calls' results cannot be trusted."""
        self.world._synchronize()

    def destroy(self) -> None:
        """Waits for the calls, and frees the memory. Collective."""
        try:
            self.world.finalize()
        finally:
            _open.discard(self)
            self._normal = self._low_latency = self._combine_buffer = None
            self._in_flight.clear()

    def get_comm_stream(self) -> torch.cuda.Stream | None:
        """The stream of calls with `async_finish`; `None` on the CPU."""
        return self._turns.side

    @staticmethod
    def capture() -> EventOverlap:
        """An event after the current stream's work so far."""
        return EventOverlap(EventHandle())

    @staticmethod
    def is_sm90_compiled() -> bool:
        """Programs ask this to learn whether there is FP8, which here any device has."""
        return True

    def _refuse_masks(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("there are no masks for failed ranks: a dead rank fails the job")

    low_latency_update_mask_buffer = _refuse_masks
    low_latency_query_mask_buffer = _refuse_masks
    low_latency_clean_mask_buffer = _refuse_masks
