"""Which stream a call runs on, and the events that order others after it.

On the CPU there are no streams: a call returns when it is complete, and events do nothing.
"""

import contextlib
import functools
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Self

import torch
from torch import Tensor

# The asynchronous calls that the host may be ahead of the GPU: those of a layer's two micro-batches fit.
MOST_CALLS_AHEAD = 8
POLL_SECONDS = 50e-6


class EventHandle:
    """The work that the current stream has so far."""

    def __init__(self) -> None:
        is_used = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        self._event = torch.cuda.current_stream().record_event() if is_used else None

    def current_stream_wait(self) -> None:
        if self._event is not None:
            torch.cuda.current_stream().wait_event(self._event)


class EventOverlap:
    """The end of a call with `async_finish`. The current stream waits for it as a `with` block ends."""

    def __init__(
        self, event: EventHandle | None = None, extra_tensors: Sequence[Tensor] | None = None
    ) -> None:
        self.event, self.extra_tensors = event, extra_tensors

    def current_stream_wait(self) -> None:
        if self.event is not None:
            self.event.current_stream_wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.current_stream_wait()


class Call:
    """One call's stream, and the tensors that it uses there."""

    def __init__(self, device: torch.device, stream: torch.cuda.Stream | None) -> None:
        self.device, self.stream = device, stream
        self.handle = None if stream is None else stream.cuda_stream
        self.event = EventOverlap()
        self.tensors: list[Tensor] = []

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        self.tensors.append(torch.empty(shape, dtype=dtype, device=self.device))
        return self.tensors[-1]

    def read(self, name: str, tensor: Tensor, shape: Sequence[int], *dtypes: torch.dtype) -> Tensor:
        """An input as kernels need it, in the first of its `dtypes`. An extent of -1 is any."""
        self._check(name, tensor, shape, dtypes)
        if tensor.dtype != dtypes[0] or not tensor.is_contiguous() or tensor.data_ptr() % 16:
            with torch.no_grad():
                tensor = self.empty(tensor.shape, dtypes[0]).copy_(tensor)
        return tensor

    def written(
        self, name: str, tensor: Tensor, shape: Sequence[int], dtype: torch.dtype
    ) -> Tensor:
        self._check(name, tensor, shape, [dtype])
        if not tensor.is_contiguous():
            raise ValueError(f"{name} is not contiguous")
        return tensor

    def _check(
        self, name: str, tensor: Tensor, shape: Sequence[int], dtypes: Sequence[torch.dtype]
    ) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}, and no tensor")
        if tensor.dtype not in dtypes:
            raise TypeError(f"{name} has the dtype {tensor.dtype}, but needs {dtypes[0]}")
        if tensor.device != self.device:
            raise ValueError(f"{name} is on {tensor.device}, but the buffer is on {self.device}")
        found = tensor.shape
        if len(found) != len(shape) or any(it not in (-1, at) for it, at in zip(shape, found)):
            needed = ", ".join("any" if extent == -1 else str(extent) for extent in shape)
            raise ValueError(f"{name} has the shape {list(found)}, but needs [{needed}]")
        self.tensors.append(tensor)


class Turns:
    """Keeps a device's calls in order, whichever streams they are on.

    One call may fill the GPU, so two that started in different orders on two ranks would never end.

    PyTorch reuses the memory of an asynchronous call's tensors only once both streams have come to
    where the program dropped them. Until then each call takes new memory, so the host is kept at
    most `MOST_CALLS_AHEAD` such calls ahead of either stream.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._last: torch.cuda.Stream | None = None
        # For each of the latest asynchronous calls, an event after it on each of its two streams.
        self._ahead: deque[list[torch.cuda.Event]] = deque(maxlen=MOST_CALLS_AHEAD)
        self.side: torch.cuda.Stream | None = None
        if device.type == "cuda":
            self.side = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def call(self, is_async: bool = False, after: EventOverlap | None = None) -> Iterator[Call]:
        """A call on the current stream, or if it `is_async` on the communication stream."""
        if self.side is None:
            call = Call(self._device, None)
            yield call
            call.event.event = EventHandle() if is_async else None
            return
        current = torch.cuda.current_stream(self._device)
        # In a graph, memory that two streams have used would not be reused.
        if not is_async or torch.cuda.is_current_stream_capturing():
            self._follow(current, after)
            yield (call := Call(self._device, current))
            call.event.event = EventHandle() if is_async else None
            return
        self._await_oldest()
        call = Call(self._device, self.side)
        if after is None or after.event is None:
            self.side.wait_stream(current)
        # Outputs come from this stream's pool, since the current stream may still use what it frees.
        with torch.cuda.stream(self.side):
            self._follow(self.side, after)
            yield call
            call.event.event = EventHandle()
        for tensor in call.tensors:
            tensor.record_stream(self.side)
            tensor.record_stream(current)
        self._ahead.append([self.side.record_event(), current.record_event()])

    def _await_oldest(self) -> None:
        """The driver's wait would not heed Ctrl-C. A job's failure ends its kernels, and so this."""
        for event in self._ahead[0] if len(self._ahead) == MOST_CALLS_AHEAD else ():
            while not event.query():  # type: ignore[no-untyped-call]
                time.sleep(POLL_SECONDS)

    def _follow(self, stream: torch.cuda.Stream, after: EventOverlap | None) -> None:
        if after is not None:
            after.current_stream_wait()
        last, self._last = self._last, stream
        # A graph cannot wait for work outside it. The kernels report calls that then overlap.
        if last is not None and last != stream and _is_capturing(last) == _is_capturing(stream):
            stream.wait_stream(last)


turns_on = functools.cache(Turns)


def _is_capturing(stream: torch.cuda.Stream) -> bool:
    with torch.cuda.stream(stream):
        return torch.cuda.is_current_stream_capturing()
