"""The low-latency mode of a `Buffer`."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import rocshmem
from rocshmem import _native

from ._calls import check_counts, outside_graphs
from ._streams import Call, EventOverlap, Turns

Hook = Callable[[], None]

MOST_CHOICES = 32


@dataclasses.dataclass(frozen=True, eq=False)
class LowLatencyHandle:
    """What a combine needs from its dispatch. It is valid for as long as its buffer."""

    owner: "LowLatencyMode"
    # The most tokens of a rank, the hidden size, top-k and the experts.
    dimensions: tuple[int, int, int, int]
    tokens: int
    route: Tensor


@dataclasses.dataclass(eq=False)
class _Sent:
    # It queues the call's steps on a stream.
    launch: Callable[[str, int | None], None]
    call: Call
    # The route that it makes, if it is a dispatch.
    route: Tensor | None


class LowLatencyMode:
    """`L` is the experts of a rank, `R` the ranks, and `M` the most tokens of a rank."""

    group_size: int
    rank: int
    world: rocshmem.World
    _turns: Turns

    def _open_low_latency(self, size: int) -> None:
        self._low_latency = _native.LowLatency(self.world._team, size) if size else None
        self._in_flight: deque[_Sent] = deque()
        self._combine_buffer: Tensor | None = None

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        """The `num_rdma_bytes` that suffice for any routing, with any top-k."""
        top_k = min(MOST_CHOICES, num_experts)
        dimensions = num_max_dispatch_tokens_per_rank, hidden, top_k, num_experts
        return _native.LowLatency.bytes_for(dimensions, num_ranks)

    @outside_graphs
    def low_latency_dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        dispatch_wait_recv_cost_stats: Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
    ) -> tuple[Tensor | tuple[Tensor, Tensor], Tensor, LowLatencyHandle, EventOverlap, Hook | None]:
        """Sends each token to its experts.

        It gives `[L, R * M, hidden]` rows, with FP8 beside their scales; each expert's count of rows;
        a handle; an event; and with `return_recv_hook` the call that makes them valid.
        """
        native, most = self._low_latency_exchange(), num_max_dispatch_tokens_per_rank
        check_counts(num_max_dispatch_tokens_per_rank=most, num_experts=num_experts)
        if use_fp8 and use_ue8m0 and not round_scale:
            raise ValueError("use_ue8m0 needs round_scale, since it keeps only the exponents")
        with self._turns.call(async_finish) as call:
            x = call.read("x", x, (-1, -1), torch.bfloat16)
            topk_idx = call.read("topk_idx", topk_idx, (len(x), -1), torch.int64, torch.int32)
            hidden = x.shape[1]
            dimensions = most, hidden, topk_idx.shape[1], num_experts
            route = call.empty([native.route_len(dimensions, self.group_size)], torch.int32)
            experts, rows, _ = shape = self._rows_shape(dimensions)
            out = call.empty(shape, torch.float8_e4m3fn if use_fp8 else torch.bfloat16)
            form, scales = "bf16", None
            if use_fp8 and use_ue8m0:
                form, scales = (
                    "exponents",
                    call.empty((experts, -(-hidden // 512), rows), torch.int32),
                )
            elif use_fp8:
                form = "rounded" if round_scale else "fp8"
                scales = call.empty((experts, hidden // 128, rows), torch.float32)
            counts, totals = call.empty([experts], torch.int32), cumulative_local_expert_recv_stats
            if totals is not None:
                call.written("cumulative_local_expert_recv_stats", totals, [experts], torch.int32)
            waited = self._waits(
                call, "dispatch_wait_recv_cost_stats", dispatch_wait_recv_cost_stats
            )
            sizes = dimensions, len(x), form
            arrays = x, topk_idx, out, scales, counts, route, totals, waited
            hook = self._start(
                _Sent(partial(native.dispatch, sizes, arrays), call, route), return_recv_hook
            )
        received = out if scales is None else (out, scales.transpose(1, 2))
        return received, counts, LowLatencyHandle(self, dimensions, len(x), route), call.event, hook

    @outside_graphs
    def low_latency_combine(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        handle: LowLatencyHandle,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: Tensor | None = None,
        combine_wait_recv_cost_stats: Tensor | None = None,
    ) -> tuple[Tensor, EventOverlap, Hook | None]:
        """Brings the experts' answers back, and adds each token's with their weights.

        With `zero_copy` the answers are those in `get_next_low_latency_combine_buffer`. They travel
        as bfloat16s, also where `use_logfmt` would allow fewer bits.
        """
        native = self._low_latency_exchange()
        self._check_handle(handle)
        if any(handle.route is sent.route for sent in self._in_flight):
            raise ValueError("the handle's dispatch has not been received: call its hook first")
        if zero_copy:
            x = self._room_for_answers(handle)
        _, hidden, top_k, _ = handle.dimensions
        with self._turns.call(async_finish) as call:
            x = call.read("x", x, self._rows_shape(handle.dimensions), torch.bfloat16)
            choices, sums = (handle.tokens, top_k), (handle.tokens, hidden)
            topk_idx = call.read("topk_idx", topk_idx, choices, torch.int64, torch.int32)
            topk_weights = call.read("topk_weights", topk_weights, choices, torch.float32)
            out = (
                call.empty(sums, x.dtype)
                if out is None
                else call.written("out", out, sums, x.dtype)
            )
            waited = self._waits(call, "combine_wait_recv_cost_stats", combine_wait_recv_cost_stats)
            call.tensors.append(handle.route)
            sizes = handle.dimensions, handle.tokens
            arrays = x, topk_idx, topk_weights, handle.route, out, waited
            hook = self._start(
                _Sent(partial(native.combine, sizes, arrays), call, None), return_recv_hook
            )
        return out, call.event, hook

    @outside_graphs
    def get_next_low_latency_combine_buffer(self, handle: LowLatencyHandle) -> Tensor:
        """Room for the answers, which a combine with `zero_copy` sends. It is registered."""
        self._check_handle(handle)
        # The current stream now follows the last combine, which may have been sending from there.
        with self._turns.call():
            return self._room_for_answers(handle)

    def clean_low_latency_buffer(
        self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int
    ) -> None:
        """There is nothing to do, since the two modes share no memory."""

    def _low_latency_exchange(self) -> _native.LowLatency:
        self.world.check()
        if self._low_latency is None:
            raise ValueError("this call needs a buffer with low_latency_mode and num_rdma_bytes")
        return self._low_latency

    def _room_for_answers(self, handle: LowLatencyHandle) -> Tensor:
        native, shape = self._low_latency_exchange(), self._rows_shape(handle.dimensions)
        count, device = math.prod(shape), handle.route.device
        if self._combine_buffer is None or len(self._combine_buffer) < count:
            # It may be written in any mode.
            with torch.inference_mode(False):
                self._combine_buffer = torch.empty(count, dtype=torch.bfloat16, device=device)
            native.register(self._combine_buffer)
        return self._combine_buffer[:count].view(shape)

    def _check_handle(self, handle: object) -> None:
        if not isinstance(handle, LowLatencyHandle) or handle.owner is not self:
            raise ValueError(
                "the handle is stale: it is from no low_latency_dispatch of this buffer"
            )

    def _rows_shape(self, dimensions: tuple[int, int, int, int]) -> tuple[int, int, int]:
        most, hidden, _, experts = dimensions
        return experts // self.group_size, self.group_size * most, hidden

    def _waits(self, call: Call, name: str, cycles: Tensor | None) -> Tensor | None:
        """The statistics have a number for each rank, or a row of those for each."""
        if cycles is None:
            return None
        call.written(name, cycles, [self.group_size] * (2 if cycles.dim() > 1 else 1), torch.int64)
        return cycles[self.rank] if cycles.dim() > 1 else cycles

    def _start(self, sent: _Sent, wants_hook: bool) -> Hook | None:
        if not wants_hook and not self._in_flight:
            sent.launch("both", sent.call.handle)
            return None
        sent.launch("send", sent.call.handle)
        self._in_flight.append(sent)
        if not wants_hook:
            self._receive_up_to(sent, sent.call)
            return None

        @outside_graphs
        def hook() -> None:
            with self._turns.call() as receiving:
                self._receive_up_to(sent, receiving)

        return hook

    def _receive_up_to(self, last: _Sent, call: Call) -> None:
        """Calls are received in the order in which they were sent."""
        while last in self._in_flight:
            sent = self._in_flight[0]
            sent.launch("receive", call.handle)
            self._in_flight.popleft()
            if call.stream is not None and call.stream != sent.call.stream:
                for tensor in sent.call.tensors:
                    tensor.record_stream(call.stream)
