"""The normal mode of a `Buffer`."""

import dataclasses

import torch
from torch import Tensor

import rocshmem
from rocshmem import _native

from ._calls import check_counts, outside_graphs
from ._streams import Call, EventOverlap, Turns

# bfloat16s, or FP8s and their scales.
Tokens = Tensor | tuple[Tensor, Tensor]


@dataclasses.dataclass
class Config:
    """How many multiprocessors a normal call may take. The sizes of chunks follow from the buffer's."""

    num_sms: int = 20
    num_max_nvl_chunked_send_tokens: int = 6
    num_max_nvl_chunked_recv_tokens: int = 256
    num_max_rdma_chunked_send_tokens: int = 6
    num_max_rdma_chunked_recv_tokens: int = 256

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """The `num_nvl_bytes` for tokens of that size as bfloat16s, on any hosts."""
        return _native.Normal.bytes_for(-(-hidden_bytes // 256) * 128, num_ranks)

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """0, since normal calls need no second buffer across hosts."""
        return 0


@dataclasses.dataclass(frozen=True, eq=False)
class Handle:
    """What combines and later dispatches need from a dispatch. It is valid for as long as its buffer."""

    owner: "NormalMode"
    places: Tensor
    summary: Tensor
    origins: Tensor
    # Whether it has room for more rows than may have come.
    is_padded: bool


class NormalMode:
    """With `async_finish` a call runs on the communication stream, after `previous_event` or else
    the current stream's work; in a graph, on the current stream. Its results come from that stream's
    pool, with or without `allocate_on_comm_stream`, and are safe to use and to drop on either.
    So that their memory stays bounded, such a call first waits if the GPU is 8 of them behind.
    """

    num_sms = 20
    group_size: int
    world: rocshmem.World
    _turns: Turns

    def _open_normal(self, size: int) -> None:
        # A layout needs the kernels, and no room.
        self._normal: _native.Normal | None = _native.Normal(self.world._team, size)

    @classmethod
    def set_num_sms(cls, new_num_sms: int) -> None:
        """Sets the multiprocessors of calls without a `config`."""
        if new_num_sms < 1:
            raise ValueError(f"new_num_sms is {new_num_sms}, but a call needs at least one")
        cls.num_sms = new_num_sms

    @classmethod
    def get_dispatch_config(cls, num_ranks: int) -> Config:
        return Config(cls.num_sms)

    get_combine_config = get_dispatch_config

    @outside_graphs
    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, None, Tensor, Tensor, EventOverlap]:
        """Gives the tokens for each rank, `None`, those for each expert, `is_token_in_rank`, and an event."""
        native = self._normal_exchange()
        check_counts(num_experts=num_experts)
        with self._turns.call(async_finish, previous_event) as call:
            topk_idx = call.read("topk_idx", topk_idx, (-1, -1), torch.int64, torch.int32)
            tokens, top_k = topk_idx.shape
            by_rank = call.empty([self.group_size], torch.int32)
            by_expert = call.empty([num_experts], torch.int32)
            goes_to = call.empty((tokens, self.group_size), torch.bool)
            arrays = topk_idx, by_rank, goes_to, by_expert
            native.lay_out((tokens, top_k, num_experts), arrays, call.handle)
        return by_rank, None, by_expert, goes_to, call.event

    @outside_graphs
    def dispatch(
        self,
        x: Tokens,
        handle: Handle | None = None,
        num_tokens_per_rank: Tensor | None = None,
        num_tokens_per_rdma_rank: Tensor | None = None,
        is_token_in_rank: Tensor | None = None,
        num_tokens_per_expert: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tokens, Tensor | None, Tensor | None, list[int] | None, Handle, EventOverlap]:
        """Sends each token once to each rank that has one of its experts.

        It gives the rows; their local choices and weights; the rows of each local expert, rounded up
        to `expert_alignment`; a handle; and an event. The host waits for those counts, unless there
        is a `handle`, or `num_worst_tokens` says how many rows to make room for.
        """
        native, blocks = self._normal_exchange(), self._blocks(config)
        if (topk_idx is None) != (topk_weights is None):
            raise ValueError("topk_idx and topk_weights go together")
        if handle is not None and topk_idx is not None:
            raise ValueError("a dispatch with a handle takes no topk_idx")
        check_counts(expert_alignment=expert_alignment, num_worst_tokens=num_worst_tokens)
        if expert_alignment == 0:
            raise ValueError("expert_alignment must be positive")
        is_padded = num_worst_tokens > 0
        with self._turns.call(async_finish, previous_event) as call:
            values, scales = _read_tokens(call, x)
            (tokens, hidden), top_k, experts, counts = values.shape, 0, 0, None
            if topk_idx is not None and topk_weights is not None:
                topk_idx = call.read("topk_idx", topk_idx, (tokens, -1), torch.int64, torch.int32)
                topk_weights = call.read(
                    "topk_weights", topk_weights, topk_idx.shape, torch.float32
                )
                top_k = topk_idx.shape[1]
            scale_words = 0 if scales is None else scales.shape[1]
            # The plan is sent first, so what the dispatch would refuse is refused now.
            native.check_dispatch(
                hidden, None if scales is None else scale_words, None if topk_idx is None else top_k
            )
            given = values, scales, topk_idx, topk_weights
            kinds = [None if it is None else (it.shape[1], it.dtype) for it in given]
            if handle is not None:
                route, rows = self._route(call, handle, tokens), len(handle.origins)
            elif is_token_in_rank is None or num_tokens_per_expert is None:
                raise ValueError("a dispatch needs a handle, or the results of get_dispatch_layout")
            else:
                route = self._plan(call, tokens, is_token_in_rank, num_tokens_per_expert, is_padded)
                experts = len(num_tokens_per_expert)
                # From here until the dispatch is queued, the GPU idles.
                rows, counts = (num_worst_tokens, []) if is_padded else self._count(call, route[1])
                route.append(call.empty([rows], torch.int32))
            received = [it and call.empty((rows, it[0]), it[1]) for it in kinds]
            sizes = (tokens, hidden, top_k, experts), scale_words, blocks
            native.dispatch(sizes, (*given, *received, *route), call.handle)
        if counts is not None:
            counts = [-(-count // expert_alignment) * expert_alignment for count in counts]
        handle = handle or Handle(self, route[0], route[1], route[2], is_padded)
        out, out_scales, out_choices, out_weights = received
        assert out is not None
        result = out if out_scales is None else (out, out_scales)
        return result, out_choices, out_weights, counts, handle, call.event

    @outside_graphs
    def combine(
        self,
        x: Tensor,
        handle: Handle,
        topk_weights: Tensor | None = None,
        bias: Tensor | tuple[Tensor | None, Tensor | None] | None = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Brings the rows back, and gives each token's sum of them and of `bias`, the sum of their
        `topk_weights`, and an event.
        """
        native, blocks = self._normal_exchange(), self._blocks(config)
        with self._turns.call(async_finish, previous_event) as call:
            route = self._route(call, handle, -1)
            tokens, rows = len(handle.places), len(handle.origins)
            x = call.read("x", x, (rows, -1), torch.bfloat16)
            out, weights, top_k = call.empty((tokens, x.shape[1]), x.dtype), None, 0
            if topk_weights is not None:
                topk_weights = call.read("topk_weights", topk_weights, (rows, -1), torch.float32)
                top_k = topk_weights.shape[1]
                weights = call.empty((tokens, top_k), torch.float32)
            first, second = (
                None if it is None else call.read("bias", it, out.shape, x.dtype)
                for it in (bias if isinstance(bias, tuple) else (bias, None))
            )
            arrays = x, topk_weights, out, weights, first, second, *route
            native.combine((tokens, x.shape[1], top_k, blocks), arrays, call.handle)
        return out, weights, call.event

    def _normal_exchange(self) -> _native.Normal:
        self.world.check()
        assert self._normal is not None
        return self._normal

    def _blocks(self, config: Config | None) -> int:
        blocks = self.num_sms if config is None else config.num_sms
        if blocks < 1:
            raise ValueError(f"num_sms is {blocks}, but a call needs at least one")
        return blocks

    def _plan(
        self, call: Call, tokens: int, goes_to: Tensor, by_expert: Tensor, is_padded: bool
    ) -> list[Tensor]:
        """Gives the places and the summary."""
        native, ranks = self._normal_exchange(), self.group_size
        goes_to = call.read("is_token_in_rank", goes_to, (tokens, ranks), torch.bool)
        by_expert = call.read("num_tokens_per_expert", by_expert, [-1], torch.int32, torch.int64)
        if not is_padded and call.stream is not None and torch.cuda.is_current_stream_capturing():
            raise ValueError(
                "a graph can capture a dispatch only with a handle or num_worst_tokens"
            )
        places = call.empty((tokens, ranks), torch.int32)
        summary = call.empty([native.summary_len(ranks, len(by_expert))], torch.int32)
        native.plan((tokens, len(by_expert)), (places, summary, goes_to, by_expert), call.handle)
        return [places, summary]

    def _count(self, call: Call, summary: Tensor) -> tuple[int, list[int]]:
        """Waits for the plan, and gives the rows, and those of each local expert."""
        words = summary.to("cpu", non_blocking=True).view(torch.uint32)
        if call.stream is not None:
            # Unlike PyTorch's wait, this one heeds Ctrl-C and raises if the job has failed.
            self.world._native.synchronize(call.handle)
        starts, counts = _native.Normal.read_summary(words.tolist(), self.group_size)
        return starts[-1], counts

    def _route(self, call: Call, handle: Handle, tokens: int) -> list[Tensor]:
        if not isinstance(handle, Handle) or handle.owner is not self:
            raise ValueError("the handle is stale: it is from no dispatch of this buffer")
        if tokens not in (-1, len(handle.places)):
            raise ValueError(f"x has {tokens} tokens, but the handle is for {len(handle.places)}")
        route = [handle.places, handle.summary, handle.origins]
        call.tensors += route
        return route


def _read_tokens(call: Call, x: Tokens) -> tuple[Tensor, Tensor | None]:
    if not isinstance(x, tuple):
        return call.read("x", x, (-1, -1), torch.bfloat16), None
    values, scales = x
    values = call.read("x", values, (-1, -1), torch.float8_e4m3fn)
    # Exponents come four to an integer.
    dtype = torch.int32 if getattr(scales, "dtype", None) == torch.int32 else torch.float32
    return values, call.read("the scales", scales, (len(values), -1), dtype)
