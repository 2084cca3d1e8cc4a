"""Waits for a GPU, which a kernel holds on a stream that is not the library's.

Each has a process of its own, since Ctrl-C fails all worlds on the GPU.
"""

import functools
import time

import pytest
from jobs import run

# The seconds after which the kernel gives up by itself.
LIMIT = 40

SCRIPT = """
import signal, rocshmem, timing
signal.signal(signal.SIGINT, signal.default_int_handler)
world = rocshmem.init(device="cuda:0")
team = world.split(0)
{before}
newer = rocshmem.init(device="cuda:0")
{holder}.wait_until(word := {holder}.zeros(1, int), "==", 1, stream=0)
timing.interrupt_in({function!r})
try:
    {wait}
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""


@functools.cache
def has_gpu():
    return run("import rocshmem; print(rocshmem.init().device)", 1).stdout.startswith("cuda")


def run_beside_a_kernel(holder, function, wait, before=""):
    """`holder` is the kernel's world. Nobody sees the failure of `newer`, so the status is 1."""
    if not has_gpu():
        pytest.skip("it needs a GPU")
    script = SCRIPT.format(holder=holder, function=function, wait=wait, before=before)
    started = time.monotonic()
    ended = run(script, 1, status=1, ROCSHMEM_TIMEOUT=str(LIMIT))
    assert time.monotonic() - started < LIMIT, ended.stderr
    return ended


@pytest.mark.parametrize(
    ("holder", "function", "wait"),
    [("world", "World.finalize", "world.finalize()"), ("newer", "Team.destroy", "team.destroy()")],
    ids=["finalize", "destroy"],
)
def test_ctrl_c_ends_a_wait_for_the_whole_gpu(holder, function, wait):
    ended = run_beside_a_kernel(holder, function, wait)
    assert ended.stdout == "interrupted\n", ended.stderr


def test_ctrl_c_ends_the_wait_at_exit():
    assert "it was interrupted" in run_beside_a_kernel("world", "_leave", "pass").stderr


def test_an_uncaught_exception_ends_the_kernels_of_every_world():
    assert "ZeroDivisionError" in run_beside_a_kernel("world", "none", "1 / 0").stderr


PYTORCH_WAITS = {
    "symmetric": (
        """import rocshmem.torch as symm
symm.get_world("cuda:0")
symm.synchronize()""",
        "World._synchronize",
        "symm.synchronize()",
    ),
    "experts": (
        """from rocshmem.experts import Buffer
size = Buffer.get_low_latency_rdma_size_hint(1, 128, 1, 2)
buffer = Buffer(None, 0, size, low_latency_mode=True, device="cuda:0")
buffer.synchronize()""",
        "World._synchronize",
        "buffer.synchronize()",
    ),
    "backend": (
        """import torch, torch.distributed as dist, rocshmem.torch
dist.init_process_group("rocshmem")
out, x = torch.ones(2, 1, device="cuda:0")
dist.all_to_all_single(out, x, [1], [1])""",
        "GpuLink.wait",
        "dist.all_to_all_single(out, x, [1], [1])",
    ),
}


@pytest.mark.parametrize("name", PYTORCH_WAITS)
def test_ctrl_c_ends_a_wait_beside_pytorch(name):
    pytest.importorskip("torch")
    before, function, wait = PYTORCH_WAITS[name]
    ended = run_beside_a_kernel("world", function, wait, before)
    assert ended.stdout == "interrupted\n", ended.stderr
