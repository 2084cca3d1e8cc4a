"""A PE's membership of a job, its allocations, and its end."""

from __future__ import annotations

import atexit
import gc
import math
import multiprocessing.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from . import _kernels, _native
from ._array import Array, Shape, dtype_name, extents
from ._errors import HeapFullError
from ._stream import Stream, current_streams
from ._team import Operand, Team

# The seconds that an allocation waits for the device in order to reuse dropped memory: at first,
# and when the heap is full. Without a limit, a kernel that waits for the program would hang it.
_PATIENCE, _LAST_PATIENCE = 0.02, 10.0

# This process's worlds, oldest first. The garbage collector must not end one.
_open: list[World] = []


class World(Team):
    """The team of all PEs, and their heaps. It comes from `rocshmem.init`.

    It ends with `finalize`, a `with` block, or the process.
    """

    def __init__(self, native: _native.World) -> None:
        self._native = native
        self._gpu = native.gpu
        # Whether `rocshmem.torch` may take it for its tensors, and how it is told of the end.
        self._is_the_launchers = False
        self._on_finalize: Callable[[], None] = lambda: None
        self.backend = native.backend
        """"cpu", "cuda" or "hip"."""
        self.device = "cpu" if self._gpu is None else f"cuda:{self._gpu}"
        """Where arrays are and kernels run, by PyTorch's name, which says "cuda" on AMD too."""
        self.transports = native.transports()
        """How PEs reach each other, in words."""
        # Each team's argument for Triton kernels, and its memory, which captured graphs may use.
        self._triton_contexts: dict[Team, tuple[Any, _native.BoundContext]] = {}
        everyone, mapped = native.teams()
        super().__init__(self, everyone)
        self.shared = Team(self, mapped)
        """The team of the PEs for which `peer` gives a view."""
        if not _open:
            # A process of `multiprocessing` runs only these handlers.
            multiprocessing.util.Finalize(None, _leave, exitpriority=0)
        _open.append(self)

    def empty(self, shape: Shape, dtype: object = "float32") -> Array:
        """A symmetric array with arbitrary contents. Collective.

        Its memory is reused once all PEs have dropped it and every view of it, and the device has
        finished the work that was queued until then.
        """
        return self._allocate(shape, dtype, is_zeroed=False)

    def zeros(self, shape: Shape, dtype: object = "float32") -> Array:
        """As `empty`, with zeros that are in place on every PE when it returns."""
        return self._allocate(shape, dtype, is_zeroed=True)

    def is_symmetric(self, x: Operand) -> bool:
        """Whether `x` is part of an array that this world has allocated."""
        return self._native.is_symmetric(x)

    def stream(self) -> Stream:
        """A new stream. On a GPU it does not wait for the default stream."""
        return Stream(self._native)

    def compile(
        self,
        source: str | os.PathLike[str],
        *,
        include_dirs: Sequence[str | os.PathLike[str]] = (),
        defines: Mapping[str, object] | None = None,
        flags: Sequence[str] = (),
    ) -> _kernels.Module:
        """Compiles CUDA or HIP source text, or the file at a `Path`, and loads its kernels.

        `<rocshmem/device.hpp>` is included first. The code is cached on disk. Do this before a
        kernel that waits for peers is running, since a GPU's driver may wait for that kernel.
        """
        options = _kernels.flags_for(include_dirs, defines or {}, flags)
        code = _kernels.compiled(source, _native.image_for(self._team), options)
        return _kernels.Module(self, "source" if isinstance(source, str) else str(source), code)

    def compiler_flags(self) -> tuple[str, ...]:
        """The flags with which CuPy or a PyTorch extension compiles `<rocshmem/device.hpp>`."""
        flags = (f"-I{_kernels.INCLUDE_DIR}", f"-DROCSHMEM_HEADERS_{_kernels.headers_digest()}")
        is_instrumented = _native.image_for(self._team)[2] == "instrumented"
        return (*flags, "-DROCSHMEM_INSTRUMENTED") if is_instrumented else flags

    def all_gather_bytes(self, call: str, data: bytes) -> list[bytes]:
        """Every PE's `data`, without the device. Collective; all give the same name as `call`."""
        return self._native.all_gather_bytes(call, data)

    def check(self) -> None:
        """Raises `JobError` if the job has failed.

        A failure ends the waits of queued work, so this says whether results can be trusted after
        a wait for another library's stream.
        """
        self._native.check()

    def abort(self, cause: str) -> None:
        """Fails the job on every PE."""
        self._native.abort(cause)

    def finalize(self) -> None:
        """Waits for the device and for all PEs, and leaves the job. Collective."""
        if self in _open:
            _open.remove(self)
            self._on_finalize()
        self._native.finalize()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        cause = _cause_of_failure(error)
        if cause is None:
            self.finalize()
        elif self in _open:
            self.abort(cause)

    def _allocate(self, shape: Shape, dtype: object, is_zeroed: bool) -> Array:
        shape = extents(shape)
        if any(extent < 0 for extent in shape):
            raise ValueError(f"the shape {shape} has a negative extent")
        request = (math.prod(shape), dtype_name(dtype), is_zeroed)
        if self._gpu is not None:
            current_streams(self._gpu)  # It refuses a capture, which a wait would spoil.
        try:
            memory = self._native.allocate(*request, _PATIENCE)
        except HeapFullError:
            memory = None
        if memory is None:
            gc.collect()
            memory = self._native.allocate(*request, _LAST_PATIENCE)
        return Array._of(self, memory, shape)

    def _synchronize(self) -> None:
        """Waits for the whole GPU, and checks the job. PyTorch's wait would not heed Ctrl-C."""
        if self._gpu is None:
            self.check()
        else:
            current_streams(self._gpu)  # It refuses a capture, which a wait would spoil.
            self._native.synchronize_device()

    def _await_current_streams(self) -> None:
        if self._gpu is not None:
            for handle in current_streams(self._gpu):
                self._native.synchronize(handle)


def _cause_of_failure(error: BaseException | None) -> str | None:
    """What peers are told when `error` ends this PE's part, unless that end is a success."""
    if error is None or isinstance(error, SystemExit) and not error.code:
        return None
    return f"it raised {error!r}"


def _leave() -> None:
    """Ends the open worlds at exit, so that no peer waits for this process."""
    worlds = [world._native for world in reversed(_open)]
    _open.clear()
    # An interactive session outlives its exceptions.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    if cause := _cause_of_failure(uncaught or sys.exception()):
        # An abort waits for the whole GPU, and so for the other worlds' kernels too.
        for world in worlds:
            world.fail(cause)
        for world in worlds:
            world.abort(cause)
        return
    for world in worlds:
        world.announce_exit()
    for world in worlds:
        world.finalize_at_exit()


atexit.register(_leave)
os.register_at_fork(after_in_child=_open.clear)
