"""Lets a group's code for GPUs run on the CPU back end, with a double of `torch.cuda`."""

import contextlib
import types

import pytest
from torch_jobs import own_group, torch


class Stream:
    """Without a stream of the library's, work ends before its call returns."""

    def __init__(self, world, is_queued):
        self.cuda_stream = world.stream() if is_queued else None
        self._world, self._events = world, 0
        self._last_event = torch.from_dlpack(world.zeros(1, "int64"))

    def record_event(self):
        number = self._events = self._events + 1
        self._world.signal(self._last_event, number, self._world.my_pe, stream=self.cuda_stream)
        return types.SimpleNamespace(query=lambda: self._last_event.item() >= number)

    def wait_stream(self, other):
        pass

    wait_event = wait_stream


@contextlib.contextmanager
def group_on_streams(world, is_queued):
    """PyTorch's own copies are not queued, so with `is_queued` only a dense all-reduce works."""
    if world.device != "cpu":
        pytest.skip("every test runs this code on a GPU")
    from rocshmem.torch._backend.gpu import GpuLink, GpuRunner

    with own_group(world) as group, pytest.MonkeyPatch.context() as patch:
        cpu = group._worlds._cpu
        stream = Stream(cpu.world, is_queued)
        for name in ("Stream", "current_stream"):
            patch.setattr(torch.cuda, name, lambda *_, **__: stream)
        for name in ("stream", "device"):
            patch.setattr(torch.cuda, name, contextlib.nullcontext)
        if not is_queued:
            patch.setattr(GpuLink, "wait", lambda _: None)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        patch.setattr(torch.Tensor, "record_stream", lambda *_: None)
        patch.setattr(group._worlds, "run", GpuRunner(cpu.world, cpu.link.device, cpu, True).run)
        yield group
