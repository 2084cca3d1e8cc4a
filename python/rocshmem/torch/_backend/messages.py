"""Send and receive.

Every rank has, for each sender, a ring of DEPTH chunks in the group's world on the CPU, and another
in its world on the GPU if there is one. The host drives both, with words in the first:

    the sender    puts a chunk and its header, and sets the receiver's `arrived[sender]`
    the receiver  copies the chunk out, and sets the sender's `taken[receiver]`

A thread polls those words while anything is pending. So a message needs no third rank, no wait by
the program, and no place in a stream's order. A rank that ends sets its `closed` word on the others.

A rank reads a sender's ring only while it has a receive which that sender could match. A message
with another tag is then set aside in host memory, so tags may be received in any order.
"""

import array
import contextlib
import dataclasses
import functools
import math
import sys
import threading
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from datetime import timedelta

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import rocshmem
from rocshmem import _native

from .gpu import await_event
from .tensors import as_bytes, is_dense, overwrite, readable, store
from .work import TensorFuture, ThreadWork, Work, Worker, pause_after, seconds

DEPTH = 4
# The bytes of all of a rank's rings in one world, unless that makes chunks too short.
RINGS_BYTES = 16 << 20
LEAST_CHUNK_BYTES = 32 << 10
# A header has the message's tag and bytes, the chunk's bytes, and whether the chunk is on the GPU.
HEADER_WORDS = 4


class Rings:
    """A rank's rings in one world. Making them is collective."""

    def __init__(self, world: rocshmem.World) -> None:
        self.world = world
        self.chunk_bytes = max(RINGS_BYTES // (DEPTH * world.n_pes) // 128 * 128, LEAST_CHUNK_BYTES)
        self._memory = world.empty(world.n_pes * DEPTH * self.chunk_bytes, "uint8")

    @staticmethod
    def most_bytes(n_pes: int) -> int:
        return RINGS_BYTES + n_pes * DEPTH * LEAST_CHUNK_BYTES

    def chunk(self, sender: int, number: int, count: int) -> rocshmem.Array:
        start = (sender * DEPTH + number % DEPTH) * self.chunk_bytes
        return self._memory[start : start + count]

    # `World.put` and `World.get` would wait for the current streams, which may wait for this chunk.

    def put(self, number: int, data: Tensor, dest: int) -> None:
        chunk = self.chunk(self.world.my_pe, number, len(data))
        _native.put(self.world._team, chunk, data, dest, None, None)

    def take(self, number: int, data: Tensor, source: int) -> None:
        chunk = self.chunk(source, number, len(data))
        if data.is_cuda and self.world.device == "cpu":
            overwrite(data, from_dlpack(chunk))
        else:
            _native.get(self.world._team, data, chunk, self.world.my_pe, None)


class Transfer(ThreadWork):
    """A send or a receive.

    The group's time limit applies once the program waits for it, or asks for its future.
    """

    def __init__(self, messages: "Messages", tensor: Tensor, what: str) -> None:
        super().__init__([tensor])
        self._messages, self._what = messages, what

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not seconds(timeout):
            self._await_or_abort()
        return super().wait(timeout)

    def get_future(self) -> TensorFuture:
        """A wait for a future cannot be seen from here, so a thread waits in the program's place.

        That thread also runs the future's callbacks, which may thus wait for other messages.
        """
        if self.outcome.done():
            return super().get_future()
        started = TensorFuture()
        future = started.then(lambda _: self.result())
        self._messages.start_waiter(lambda: started.set_result([]))
        return future

    def _await_or_abort(self) -> None:
        """Reports a long wait and fails the job at its limit, as the library's own waits do."""
        world, limit, stall = self._messages.world, self._messages.limit, self._messages.stall
        if stall < limit:
            if self._ends_within(stall):
                return
            line = f"PE {world.my_pe} has waited {stall} s in {self._what}, and keeps waiting"
            sys.stderr.write(f"rocshmem: {line}\n")
        if not self._ends_within(limit - stall if stall < limit else limit):
            world.abort(f"timed out after {limit} s in {self._what}")

    def _ends_within(self, limit: float) -> bool:
        with contextlib.suppress(TimeoutError):
            self.outcome.exception(min(limit, threading.TIMEOUT_MAX))
        return self.outcome.done()


class Receive(Transfer):
    def __init__(self, messages: "Messages", tensor: Tensor, source: int | None, tag: int) -> None:
        sender = "any rank" if source is None else f"rank {source}"
        super().__init__(messages, tensor, f"recv from {sender} with tag {tag}")
        self.source, self.tag = source, tag
        # Where the chunks go. The thread leaves PyTorch's work on a GPU to the program's wait,
        # since it could queue behind a kernel that waits for this message.
        is_direct = is_dense(tensor) and (tensor.is_cpu or messages.gpu_rings)
        self.data: Tensor | None = (
            as_bytes(readable(tensor))
            if is_direct
            else torch.empty(tensor.nbytes, dtype=torch.uint8, device="cpu")
        )

    def matches(self, source: int, tag: int) -> bool:
        return self.source in (None, source) and self.tag == tag

    def finish(self, message: "Incoming") -> None:
        tensor, self.source, self.data = self._tensors[0], message.source, message.data
        # This may run on the thread, which an exception would end with other messages pending.
        try:
            if len(message.data) != tensor.nbytes:
                raise rocshmem.MismatchError(
                    f"rank {message.source} has sent {len(message.data)} bytes with tag "
                    f"{self.tag}, but the tensor to receive them has {tensor.nbytes}"
                )
            if tensor.is_cpu:
                self._store()
        except Exception as error:  # noqa: BLE001
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        super().wait(timeout)
        self._store()
        return True

    def is_completed(self) -> bool:
        has_ended = self.outcome.done()
        if has_ended and self.outcome.exception() is None:
            self._store()
        return has_ended

    def get_future(self) -> TensorFuture:
        return super().get_future() if self._tensors[0].is_cpu else Work.get_future(self)

    def _source_rank(self) -> int:
        self.wait()
        assert self.source is not None
        return self.source

    source_rank = _source_rank

    def _store(self) -> None:
        if (data := self.data) is not None and data.is_cpu:
            # PyTorch's copy to a GPU would wait for the stream, and not heed Ctrl-C. The message
            # has arrived, whatever has since become of the group.
            with contextlib.suppress(rocshmem.Error):
                self._messages.await_stream(self._tensors[0])
        data, self.data = self.data, None
        if data is not None and len(data) > 0:
            store(self._tensors[0], data.view(self._tensors[0].dtype))


@dataclasses.dataclass(eq=False)
class Outgoing:
    work: ThreadWork
    tag: int
    data: Tensor
    rings: Rings
    done: int = 0


@dataclasses.dataclass(eq=False)
class Incoming:
    source: int
    tag: int
    data: Tensor
    receive: Receive | None
    done: int = 0


class Messages:
    def __init__(self, world: rocshmem.World) -> None:
        self.world, n_pes = world, world.n_pes
        # The seconds after which a wait fails the job, and after which it is reported.
        limit, stall = world._native.wait_limits()
        self.limit, self.stall = seconds(limit) or math.inf, stall.total_seconds()
        self._rings = Rings(world)
        self.gpu_rings: Rings | None = None
        words = world.zeros((3, n_pes), "int64")
        self._arrived, self._taken, self._closed = (
            [words[row, pe] for pe in range(n_pes)] for row in range(3)
        )
        self._headers = world.empty((n_pes, DEPTH, HEADER_WORDS), "int64")
        self._worker = Worker("messages")
        self._has_news = threading.Event()
        # It guards all that follows.
        self._lock = threading.Lock()
        # The chunks that this rank has sent to each, and taken from each.
        self._sent_to, self._taken_from = [0] * n_pes, [0] * n_pes
        self._sends: defaultdict[int, deque[Outgoing]] = defaultdict(deque)
        # Receives without a message, messages without a receive, and each sender's unfinished one.
        self._receives: list[Receive] = []
        self._set_aside: list[Incoming] = []
        self._incoming: dict[int, Incoming] = {}
        # The threads that wait for transfers with futures.
        self._waiters: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        # Completions may copy whole tensors, so they wait here until the lock is free.
        self._completions: deque[Callable[[], None]] = deque()
        self._is_polling = False
        self._error: BaseException | None = None

    def send(self, tensor: Tensor, dest: int, tag: int) -> Work:
        data, rings = as_bytes(readable(tensor)), self._rings
        self.await_stream(tensor)
        if tensor.is_cuda and self.gpu_rings:
            rings = self.gpu_rings
        else:
            data = data.cpu()
        work = Transfer(self, tensor, f"send to rank {dest} with tag {tag}")
        self._post(lambda: self._sends[dest].append(Outgoing(work, tag, data, rings)))
        return work

    def receive(self, tensor: Tensor, source: int | None, tag: int) -> Work:
        self.await_stream(tensor)
        work = Receive(self, tensor, source, tag)
        self._post(lambda: self._match(work))
        return work

    def start_waiter(self, wait: Callable[[], None]) -> None:
        # A daemon, or Python would wait for it before the group hears of the exit.
        waiter = threading.Thread(target=wait, name="rocshmem-future", daemon=True)
        waiter.start()
        with self._lock:
            self._waiters.add(waiter)

    def stop(self) -> None:
        """Fails what is pending, and ends the threads."""
        with self._lock:
            self._fail(rocshmem.StateError("the process group has been destroyed"))
            with contextlib.suppress(rocshmem.Error):
                for pe in range(self.world.n_pes):
                    self.world.signal(self._closed[self.world.my_pe], 1, pe)
            waiters = set(self._waiters) - {threading.current_thread()}
        self._complete()
        self._worker.stop()
        for waiter in waiters:
            waiter.join()

    def await_stream(self, tensor: Tensor) -> None:
        if tensor.is_cuda:
            if torch.cuda.is_current_stream_capturing():
                raise ValueError("a graph cannot capture send or recv, which the host drives")
            await_event(self.world, torch.cuda.current_stream(tensor.device).record_event())

    def _post(self, add: Callable[[], None]) -> None:
        with self._lock:
            if self._error is not None:
                raise self._error
            self.world.check()
            add()
            # A short message may need no thread.
            self._advance()
            if self._is_polling:
                self._has_news.set()
            elif self._has_pending():
                self._is_polling = True
                self._worker.submit(self._poll)
        self._complete()

    def _match(self, receive: Receive) -> None:
        message = next((it for it in self._set_aside if receive.matches(it.source, it.tag)), None)
        if message is None:
            self._receives.append(receive)
            return
        self._set_aside.remove(message)
        message.receive = receive
        if message.done == len(message.data):
            self._completions.append(lambda: receive.finish(message))

    def _poll(self) -> None:
        """The thread's task, which lasts while anything is pending."""
        last_moved, is_polling = time.monotonic(), True
        while is_polling:
            with self._lock:
                self._has_news.clear()
                has_moved = self._advance()
                self._is_polling = is_polling = self._has_pending()
            self._complete()
            pause = pause_after(time.monotonic() - last_moved)
            if has_moved or (is_polling and self._has_news.wait(pause)):
                last_moved = time.monotonic()

    def _has_pending(self) -> bool:
        return bool(self._sends or self._wanted_sources())

    def _wanted_sources(self) -> set[int]:
        sources = {source for source, message in self._incoming.items() if message.receive}
        for receive in self._receives:
            sources.update(range(self.world.n_pes) if receive.source is None else [receive.source])
        return sources

    def _advance(self) -> bool:
        """Moves at most one chunk to and from each rank, and says whether any has moved."""
        try:
            # Read first: whatever such a rank has sent is then visible below.
            closed = {
                pe
                for pe in self._wanted_sources().union(self._sends)
                if self.world.test(self._closed[pe], "!=", 0)
            }
            moved = [self._put_chunk(dest) for dest in list(self._sends)]
            moved += [self._take_chunk(source) for source in self._wanted_sources()]
            if closed and not any(moved):
                self._give_up_on(closed)
        except BaseException as error:
            # The rings are in an unknown state, and peers may be waiting for them.
            self.world.abort(f"send or recv has raised {error!r}")
            self._fail(error)
            if not isinstance(error, Exception):
                raise
            return False
        return any(moved)

    def _give_up_on(self, closed: set[int]) -> None:
        """Fails the calls that need those ranks. The program may never wait for them, so the job
        goes on."""

        def fail(work: ThreadWork, who: str) -> None:
            error = rocshmem.JobError(f"{who} left the process group")
            self._completions.append(lambda: work.outcome.set_exception(error))

        is_alone = set(range(self.world.n_pes)) - {self.world.my_pe} <= closed
        for receive in list(self._receives):
            if receive.source in closed or (receive.source is None and is_alone):
                self._receives.remove(receive)
                is_any = receive.source is None
                fail(receive, "all other ranks have" if is_any else f"rank {receive.source} has")
        for rank in closed:
            for message in self._sends.pop(rank, ()):
                fail(message.work, f"rank {rank} has")
            if rank in self._incoming and (unfinished := self._incoming[rank].receive):
                del self._incoming[rank]
                fail(unfinished, f"rank {rank} has")

    def _put_chunk(self, dest: int) -> bool:
        world, me, number = self.world, self.world.my_pe, self._sent_to[dest]
        if not world.test(self._taken[dest], ">", number - DEPTH):
            return False
        message = self._sends[dest][0]
        rings = message.rings
        data = message.data[message.done : message.done + rings.chunk_bytes]
        if len(data) > 0:
            rings.put(number, data, dest)
        # No fence orders two worlds' puts.
        is_on_gpu = rings is not self._rings
        (rings.world.quiet if is_on_gpu else world.fence)()
        header = array.array("q", [message.tag, len(message.data), len(data), is_on_gpu])
        self._sent_to[dest] = number + 1
        place = self._headers[me, number % DEPTH]
        world.put(place, header, dest, signal=self._arrived[me], value=number + 1)
        message.done += len(data)
        if message.done == len(message.data):
            self._sends[dest].popleft()
            if not self._sends[dest]:
                del self._sends[dest]
            self._completions.append(lambda: message.work.outcome.set_result(None))
        return True

    def _take_chunk(self, source: int) -> bool:
        world, me, number = self.world, self.world.my_pe, self._taken_from[source]
        if not world.test(self._arrived[source], ">", number):
            return False
        header = array.array("q", [0] * HEADER_WORDS)
        world.get(header, self._headers[source, number % DEPTH], me)
        tag, total, count, is_on_gpu = header
        if source not in self._incoming:
            self._incoming[source] = self._begin(source, tag, total)
        message, rings = self._incoming[source], self.gpu_rings if is_on_gpu else self._rings
        assert rings is not None
        if count > 0:
            rings.take(number, message.data[message.done : message.done + count], source)
        self._taken_from[source] = number + 1
        world.signal(self._taken[me], number + 1, source)
        message.done += count
        if message.done == total:
            del self._incoming[source]
            if receive := message.receive:
                self._completions.append(lambda: receive.finish(message))
        return True

    def _begin(self, source: int, tag: int, total: int) -> Incoming:
        receive = next((it for it in self._receives if it.matches(source, tag)), None)
        data = receive.data if receive else None
        if data is None or len(data) != total:
            data = torch.empty(total, dtype=torch.uint8, device="cpu")
        message = Incoming(source, tag, data, receive)
        if receive:
            self._receives.remove(receive)
        else:
            self._set_aside.append(message)
        return message

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        works: list[ThreadWork] = [it.work for sends in self._sends.values() for it in sends]
        works += self._receives + [it.receive for it in self._incoming.values() if it.receive]
        self._completions.extend(functools.partial(it.outcome.set_exception, error) for it in works)
        for pending in (self._sends, self._receives, self._incoming, self._set_aside):
            pending.clear()

    def _complete(self) -> None:
        while True:
            try:
                completion = self._completions.popleft()
            except IndexError:
                return
            completion()
