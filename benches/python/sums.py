"""The sums of group `python`, ours and PyTorch's, timed alike in one job.

usage: rocshmem run -n 4 python3 sums.py FOLDER CASE...
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist
import torch_peer
from torch_peer import Call

import rocshmem.torch as symm

EAGER_CALLS = 1000
# A sum in place grows by the number of ranks with each call, so it starts tiny.
TINY = 2.0**-120


def time_once(prepare: Call, call: Call) -> float:
    """The seconds of one call among many, on the host's clock, with the GPU's work."""
    prepare()
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(EAGER_CALLS):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / EAGER_CALLS


def eagerly(ways: list[tuple[Call, Call]]) -> list[float]:
    """Each way's median. They take turns, since a shared host's speed drifts by a half."""
    turns = [[time_once(*way) for way in ways] for _ in range(torch_peer.REPEATS + 1)]
    return [statistics.median(seconds) for seconds in zip(*turns[1:], strict=True)]


def measure(name: str) -> tuple[float, float]:
    """Our seconds, and those of PyTorch's fastest way."""
    tensor = symm.empty(torch_peer.elements(name), dtype=torch.bfloat16, device="cuda")
    handle = symm.rendezvous(tensor)
    if "plain" in name:
        tensor, group = torch.empty_like(tensor), dist.new_group(backend="rocshmem")
        assert isinstance(group, dist.ProcessGroup)

        def call() -> object:
            return dist.all_reduce(tensor, group=group)
    else:

        def call() -> object:
            return symm.all_reduce_(tensor)

    def prepare() -> None:
        tensor.fill_((handle.rank + 1) * TINY)
        torch_peer.dawdle()
        handle.barrier()

    ways = [(prepare, call), *torch_peer.ways(name)]
    ours, *theirs = [torch_peer.replay(*way) for way in ways] if "plain" in name else eagerly(ways)
    prepare()
    call()
    symm.synchronize()
    if not (tensor == sum(range(handle.world_size + 1)) * TINY).all():
        sys.exit(f"{name}: wrong data")
    return ours, min(theirs)


def main(folder: str, *names: str) -> None:
    torch_peer.join(folder)
    lines = [f"version {torch.__version__}"]
    for name in names:
        ours, theirs = measure(name)
        lines += [f"measured {name} {ours:.12f}", f"baseline {name} {theirs:.12f}"]
    if dist.get_rank() == 0:
        print(*lines, sep="\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
