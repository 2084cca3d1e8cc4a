"""The baselines of group `stream`: PyTorch's symmetric memory, timed as cases.cu times ours.

usage: rocshmem run -n 4 python3 torch_peer.py FOLDER CASE...
"""

import os
import statistics
import sys
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem

CALLS = 40
REPEATS = 7
# About 0.3 ms, in which the host queues what is timed.
DAWDLE_CYCLES = 500_000

Call = Callable[[], object]


def dawdle() -> None:
    torch.cuda._sleep(DAWDLE_CYCLES)  # type: ignore[no-untyped-call]


def replay(prepare: Call, call: Call) -> float:
    """The median seconds of one call in a graph of many. `prepare` ends with a barrier."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    milliseconds: list[float] = []
    for _ in range(REPEATS + 1):
        prepare()
        start.record()
        graph.replay()
        end.record()
        torch.cuda.synchronize()
        milliseconds.append(start.elapsed_time(end))
    return statistics.median(milliseconds[1:]) / 1e3 / CALLS


def elements(name: str) -> int:
    """The bfloat16s of a case."""
    size = "1KiB" if name == "stream_barrier" else name.rpartition("_")[2]
    return int(size[:-3]) * {"KiB": 1 << 10, "MiB": 1 << 20}[size[-3:]] // 2


def ways(name: str) -> list[tuple[Call, Call]]:
    """A barrier, a sum between two copies, or the two sums. Each follows what prepares it."""
    assert dist.group.WORLD is not None
    group = dist.group.WORLD.group_name
    tensor = symm_mem.empty(elements(name), dtype=torch.bfloat16, device=torch.device("cuda"))
    handle = symm_mem.rendezvous(tensor, group)

    def prepare() -> None:
        tensor.fill_((dist.get_rank() + 1) * 2.0**-120)
        dawdle()
        handle.barrier()

    if name == "stream_barrier":
        return [(prepare, handle.barrier)]
    sums = torch.ops.symm_mem
    if "plain" in name:
        plain = torch.full_like(tensor, 2.0**-120)

        def staged() -> None:
            tensor.copy_(plain)
            sums.two_shot_all_reduce_(tensor, "sum", group)
            plain.copy_(tensor)

        return [(prepare, staged)]
    return [
        (prepare, lambda: sums.one_shot_all_reduce(tensor, "sum", group)),
        (prepare, lambda: sums.two_shot_all_reduce_(tensor, "sum", group)),
    ]


def join(folder: str) -> None:
    """Makes the default group, of the launcher's PEs."""
    rank, size = int(os.environ["ROCSHMEM_PE"]), int(os.environ["ROCSHMEM_N_PES"])
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)


def main(folder: str, *names: str) -> None:
    join(folder)
    lines = [f"measured {name} {min(replay(*way) for way in ways(name)):.12f}" for name in names]
    if dist.get_rank() == 0:
        print(f"version {torch.__version__}", *lines, sep="\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
