"""The cases of group `experts`, with random routing.

usage: rocshmem run -n 4 python3 expert_exchange.py low_latency [TOKENS...]
       rocshmem run -n 8 python3 expert_exchange.py normal
"""

import statistics
import sys
from collections.abc import Callable

import torch
from torch import Tensor

from rocshmem.experts import Buffer, Config

HIDDEN, TOP_K = 7168, 8
REPEATS = 7
GRAPH_ROUNDS, EAGER_CALLS = 20, 5
# About a millisecond, in which the host queues what is timed.
DAWDLE_CYCLES = 2_000_000


def report(buffer: Buffer, name: str, calls: int, run: Callable[[], object]) -> None:
    """Prints the median seconds of one of the `calls` that `run` makes, on the slowest rank."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    milliseconds = torch.zeros(REPEATS + 1, device=buffer.device)
    for repeat in range(len(milliseconds)):
        torch.cuda._sleep(DAWDLE_CYCLES)  # type: ignore[no-untyped-call]
        buffer.world.barrier(stream=torch.cuda.current_stream())
        start.record()
        run()
        end.record()
        buffer.synchronize()
        milliseconds[repeat] = start.elapsed_time(end)
    buffer.world.all_reduce(milliseconds, "max")
    if buffer.rank == 0:
        print(f"measured {name} {statistics.median(milliseconds[1:].tolist()) / 1e3 / calls:.12f}")


def batch(buffer: Buffer, tokens: int, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    torch.manual_seed(buffer.rank)
    weights, choices = torch.rand(tokens, experts, device=buffer.device).topk(TOP_K)
    return torch.randn(tokens, HIDDEN, device=buffer.device).bfloat16(), choices, weights


def as_graph(call: Callable[[], object]) -> Callable[[], None]:
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(GRAPH_ROUNDS):
            call()
    return graph.replay


def low_latency(buffer: Buffer, tokens: int, experts: int, suffix: str) -> None:
    x, choices, weights = batch(buffer, tokens, experts)
    answers, *_ = buffer.low_latency_dispatch(x, choices, tokens, experts, use_fp8=False)
    assert isinstance(answers, Tensor)
    sums = torch.zeros_like(x)

    def dispatch_and_combine() -> None:
        handle = buffer.low_latency_dispatch(x, choices, tokens, experts)[2]
        buffer.low_latency_combine(answers, choices, weights, handle, out=sums)

    dispatch = as_graph(lambda: buffer.low_latency_dispatch(x, choices, tokens, experts))
    report(buffer, f"experts_dispatch{suffix}", GRAPH_ROUNDS, dispatch)
    report(buffer, f"experts_round{suffix}", GRAPH_ROUNDS, as_graph(dispatch_and_combine))
    torch.testing.assert_close(sums, (x * weights.sum(1, keepdim=True)).bfloat16())


def normal(buffer: Buffer, tokens: int = 4096, experts: int = 128) -> None:
    x, choices, weights = batch(buffer, tokens, experts)
    by_rank, _, by_expert, goes_to, _ = buffer.get_dispatch_layout(choices, experts)
    Buffer.set_num_sms(16)
    arguments = x, None, by_rank, None, goes_to, by_expert, choices, weights
    rows, _, _, _, handle, _ = buffer.dispatch(*arguments)
    assert isinstance(rows, Tensor)

    def repeated(call: Callable[[], object]) -> Callable[[], None]:
        def run() -> None:
            for _ in range(EAGER_CALLS):
                call()

        return run

    for name, call in [
        ("dispatch", repeated(lambda: buffer.dispatch(*arguments))),
        ("combine", repeated(lambda: buffer.combine(rows, handle))),
    ]:
        report(buffer, f"experts_large_{name}", EAGER_CALLS, call)
    sums = buffer.combine(rows, handle)[0]
    torch.testing.assert_close(sums, (x.float() * goes_to.sum(1, keepdim=True)).bfloat16())


def main(mode: str, *counts: str) -> None:
    if mode == "normal":
        normal(
            buffer := Buffer(None, Config().get_nvl_buffer_size_hint(2 * HIDDEN, 8), device="cuda")
        )
    else:
        tokens = [int(count) for count in counts] or [128]
        size = Buffer.get_low_latency_rdma_size_hint(max(tokens), HIDDEN, 4, 256)
        buffer = Buffer(None, 0, size, low_latency_mode=True, device="cuda")
        for count in tokens:
            low_latency(buffer, count, 256, f"_{count}" if counts else "")
    buffer.destroy()


if __name__ == "__main__":
    main(*sys.argv[1:])
