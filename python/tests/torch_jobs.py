"""What the PEs of the PyTorch tests share."""

import contextlib
import functools
import os
import tempfile

import pytest

torch = pytest.importorskip("torch")
dist = pytest.importorskip("torch.distributed")
rocshmem_torch = pytest.importorskip("rocshmem.torch")

# Inductor is slow to start, so by default only one test has it.
COMPILER = os.environ.get("ROCSHMEM_TEST_COMPILER", "aot_eager")


@functools.cache
def start(world):
    """Makes the default group, with our backend, and gives a gloo group of the same ranks."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # The store removes its file when the last rank ends.
    path = tempfile.mkstemp(prefix="rocshmem-store-")[1] if world.my_pe == 0 else ""
    path = world.all_gather_bytes("share a store", path.encode())[0].decode()
    dist.init_process_group("rocshmem", f"file://{path}", rank=world.my_pe, world_size=world.n_pes)
    return dist.new_group(backend="gloo")


@contextlib.contextmanager
def own_group(world, **options):
    """A group of all ranks that a test may ruin."""
    start(world)
    group = dist.new_group(**options)
    world.barrier()
    # The first collective on a GPU makes the group's world there.
    dist.all_reduce(torch.zeros(1, device=world.device), group=group)
    world.barrier()
    yield group
    world.barrier()
    dist.destroy_process_group(group)


def numbers(shape, dtype, seed, device="cpu"):
    """Whole numbers so small that every dtype has their sums and products exactly."""
    generator = torch.Generator().manual_seed(seed)
    real, imaginary = torch.randint(
        -2 if dtype.is_signed else 0, 3, (2, *shape), generator=generator
    )
    return (real + 1j * imaginary if dtype.is_complex else real).to(dtype).to(device)


def assert_equal(found, expected, what=""):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), what
    wide = torch.complex128 if found.is_complex() else torch.float64
    found, expected = found.cpu().to(wide), expected.cpu().to(wide)
    assert torch.equal(found, expected), f"{what}: {found} is not {expected}"


def need_gpu(world):
    if world.device == "cpu":
        pytest.skip("it needs a GPU")
