"""The library's collectives on ordinary tensors, which are dense."""

import dataclasses
import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import rocshmem
from rocshmem._team import Operator

from .tensors import overwrite

# Each of a CPU link's two buffers. A round's data stay in the cache between its copies.
BUFFER_BYTES = 2 << 20


@dataclasses.dataclass(slots=True)
class GpuLink:
    """Queues kernels, which pass the data through the heap by themselves."""

    world: rocshmem.World
    device: torch.device
    stream: int
    # While a graph is captured nothing runs on the GPU, so the ranks compare sizes on the CPU.
    for_sizes: "CpuLink | None" = None

    def all_reduce(self, x: Tensor, op: Operator) -> None:
        self.world.staged.all_reduce(x, op, stream=self.stream)

    def reduce_scatter(self, out: Tensor, x: Tensor, op: Operator) -> None:
        self.world.staged.reduce_scatter(out, x, op, stream=self.stream)

    def broadcast(self, x: Tensor, root: int) -> None:
        self.world.staged.broadcast(x, root, stream=self.stream)

    def all_gather(self, out: Tensor, x: Tensor) -> None:
        self.world.staged.all_gather(out, x, stream=self.stream)

    def all_to_all(self, out: Tensor, x: Tensor) -> None:
        self.world.staged.all_to_all(out, x, stream=self.stream)

    def wait(self) -> None:
        """Precedes a call of PyTorch's that waits for the stream, and would not heed Ctrl-C."""
        if self.for_sizes is not None:
            raise ValueError("a graph cannot capture this collective, for which the host waits")
        self.world._native.synchronize(self.stream)


class CpuLink:
    """Copies through symmetric buffers, which on a CPU is faster than those kernels.

    The last round is never full, so ranks whose sizes differ come to a round that differs.
    """

    device = torch.device("cpu")
    for_sizes = None

    def __init__(self, world: rocshmem.World) -> None:
        self.world = world
        self._dest, self._source = from_dlpack(world.empty((2, BUFFER_BYTES), "uint8"))

    def all_reduce(self, x: Tensor, op: Operator) -> None:
        self._in_rounds(x, 1, x, 1, lambda out, source: self.world.all_reduce(source, op, out=out))

    def reduce_scatter(self, out: Tensor, x: Tensor, op: Operator) -> None:
        call = functools.partial(self.world.reduce_scatter, op=op)
        self._in_rounds(out, 1, x, self.world.n_pes, call)

    def broadcast(self, x: Tensor, root: int) -> None:
        for start in range(0, len(x) + 1, BUFFER_BYTES):
            part = x[start : start + BUFFER_BYTES]
            buffer = self._dest[: len(part)]
            if self.world.my_pe == root:
                overwrite(buffer, part)
            try:
                self.world.broadcast(buffer, root)
            except rocshmem.JobError as error:
                raise _about_whole(error, buffer, x) from None
            if self.world.my_pe != root:
                overwrite(part, buffer)

    def all_gather(self, out: Tensor, x: Tensor) -> None:
        self._in_rounds(out, self.world.n_pes, x, 1, self.world.all_gather)

    def all_to_all(self, out: Tensor, x: Tensor) -> None:
        self._in_rounds(out, self.world.n_pes, x, self.world.n_pes, self.world.all_to_all)

    def wait(self) -> None:
        """Its calls are complete when they return."""

    def _in_rounds(
        self,
        out: Tensor,
        out_portions: int,
        x: Tensor,
        x_portions: int,
        call: Callable[[Tensor, Tensor], None],
    ) -> None:
        """Gives `call` the same stretch of every portion of `out` and `x`, one after another."""
        length = x.numel() // x_portions
        step = BUFFER_BYTES // x.itemsize // max(out_portions, x_portions)
        with torch.inference_mode():
            out, x = out.view(out_portions, length), x.view(x_portions, length)
            dests, sources = self._dest.view(x.dtype), self._source.view(x.dtype)
            for start in range(0, length + 1, step):
                width = min(step, length - start)
                dest = dests.as_strided((out_portions, width), (width, 1))
                source = sources.as_strided((x_portions, width), (width, 1))
                try:
                    call(dest, source.copy_(x.narrow(1, start, width)))
                except rocshmem.JobError as error:
                    raise _about_whole(error, source, x) from None
                out.narrow(1, start, width).copy_(dest)


def _about_whole(error: rocshmem.JobError, part: Tensor, whole: Tensor) -> rocshmem.JobError:
    """The library's message has the size of one round, which the program knows nothing of."""
    if part.nbytes == whole.nbytes:
        return error
    return rocshmem.JobError(
        f"{error}. The call was at one piece of this rank's tensor, which has {whole.nbytes} bytes"
    )


Link = CpuLink | GpuLink
