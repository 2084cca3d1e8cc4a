"""A process group's worlds, from its creation to its end."""

import atexit
import contextlib
import dataclasses
import multiprocessing.util
import os
from collections.abc import Callable
from datetime import timedelta

import torch
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, Store

import rocshmem
from rocshmem import _native
from rocshmem._init import _over_store

from . import algorithms
from .cpu import CpuRunner
from .gpu import GpuRunner
from .links import Link
from .messages import Messages, Rings
from .work import Work

# The seconds that a process's exit waits for collectives that the program has not waited for.
EXIT_GRACE = 5.0


@dataclasses.dataclass(frozen=True)
class Options:
    """The backend's `pg_options`. A group without any has the default group's.

    Attributes:
        blocking_wait: Whether the host waits for a collective on a GPU, and checks the job, before
            the program can read the result. Without that the host runs ahead, and a failure is
            raised only by a later call.
    """

    blocking_wait: bool = True


class Worlds:
    def __init__(
        self, store: Store, rank: int, size: int, timeout: timedelta, options: Options
    ) -> None:
        self.options = options
        self._store, self._rank, self._size, self._timeout = store, rank, size, timeout
        self._process = os.getpid()
        # Made now, since a later send involves only two members.
        self._cpu = CpuRunner(self._join(torch.device("cpu")))
        self._messages = Messages(self._cpu.world)
        self._gpu: GpuRunner | None = None
        self._is_closed = False
        # Each runs before the library's handler. A process of `multiprocessing` has only the first.
        self._at_exit = multiprocessing.util.Finalize(None, self._stop_at_exit, exitpriority=1)
        atexit.register(self._at_exit)

    def run(
        self,
        call: Callable[[Link], None],
        results: list[Tensor],
        sources: list[Tensor],
        is_async: bool,
    ) -> Work:
        self._check_open()
        if results[0].is_cpu:
            return self._cpu.run(call, results, is_async)
        return self._on_gpu(results[0].device).run(call, results, sources, is_async)

    def barrier(self, is_async: bool) -> Work:
        """It follows the group's earlier collectives on both devices."""
        self._check_open()
        if self._gpu is None:
            return self._cpu.run(algorithms.barrier, [], is_async)
        self._cpu.drain()
        return self._gpu.run(algorithms.barrier, [], [], is_async)

    def messages_for(self, tensor: Tensor) -> Messages:
        self._check_open()
        if self._gpu is not None and tensor.is_cuda:
            self._on_gpu(tensor.device)
        return self._messages

    def abort(self, cause: str) -> None:
        for runner in () if self._is_closed else (self._gpu, self._cpu):
            if runner is not None:
                runner.world.abort(cause)
        with contextlib.suppress(rocshmem.JobError):
            self.close()

    def close(self) -> None:
        """Collective, unless the job has failed."""
        if self._is_closed:
            return
        self._stop()
        atexit.unregister(self._at_exit)
        self._at_exit.cancel()
        cpu, gpu = self._cpu, self._gpu
        # Their memory goes now, and not when the group's reference cycles are collected.
        self._gpu = None
        del self._cpu, self._messages
        # Each result has been checked, so a failure from now on harms nothing.
        with contextlib.suppress(rocshmem.JobError):
            cpu.world.finalize()
        if gpu is not None:
            try:
                gpu.world.finalize()
            except rocshmem.JobError:
                if gpu.has_unchecked_work:
                    raise

    def _check_open(self) -> None:
        if self._is_closed:
            raise rocshmem.StateError("the process group has been destroyed")
        if os.getpid() != self._process:
            raise rocshmem.StateError("a forked child is no member of its parent's process group")

    def _join(self, device: torch.device) -> rocshmem.World:
        meeting = _over_store(PrefixStore(device.type, self._store), self._rank, self._size)
        is_gpu = device.type == "cuda"
        # On a GPU the group allocates only its rings.
        needed_bytes = Rings.most_bytes(self._size) if is_gpu else None
        native = _native.World(meeting, is_gpu, device.index, self._timeout, needed_bytes)
        return rocshmem.World(native)

    def _on_gpu(self, device: torch.device) -> GpuRunner:
        if self._gpu is None:
            if torch.cuda.is_current_stream_capturing():
                raise ValueError("a graph cannot capture a group's first collective on a GPU")
            self._cpu.drain()
            cpu = self._cpu.world
            # A rank that makes a collective on the CPU instead gets an error from this.
            cpu.all_gather_bytes("a collective on a GPU", b"")
            # Joining makes that GPU the current one.
            with torch.cuda.device(device):
                world = self._join(device)
            self._messages.gpu_rings = Rings(world)
            # No rank sends to those rings before all have them.
            cpu.all_gather_bytes("a collective on a GPU", b"")
            self._gpu = GpuRunner(world, device, self._cpu, self.options.blocking_wait)
        if device != self._gpu.device:
            raise ValueError(f"the tensor is on {device}, but the group uses {self._gpu.device}")
        return self._gpu

    def _stop(self) -> None:
        self._cpu.stop()
        self._is_closed = True
        self._messages.stop()

    def _stop_at_exit(self) -> None:
        if not self._cpu.is_idle_within(EXIT_GRACE):
            self._cpu.world.abort("it has exited during a collective")
        self._stop()
        # As in `close`. The exit waits for all ranks, and one may work alone beyond the timeout.
        self._cpu.world._native.excuse_failure()
        if self._gpu is not None and not self._gpu.has_unchecked_work:
            self._gpu.world._native.excuse_failure()
