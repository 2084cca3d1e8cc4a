"""Triton kernels on the world's device: compiled on a GPU, and interpreted on the CPU."""

import importlib
import importlib.util
import os
import re
import signal
import sys
from pathlib import Path

import jobs
import pytest
from jobs import on_pes
from timing import interrupt_in

import rocshmem

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("torch", "triton"))), reason="needs PyTorch and Triton"
)
EXAMPLE = Path(__file__).parents[1] / "examples" / "all_gather_matmul.py"
LINKS = ("ipc", "tcp", "strict")


class Setup:
    """The modules for the world's device, and its tensors."""

    def __init__(self, world):
        os.environ["TRITON_INTERPRET"] = str(int(world.backend == "cpu"))
        self.world, self.torch = world, importlib.import_module("torch")
        self.programs = importlib.import_module("triton_programs")
        self.context = self.programs.rs.context

    def symmetric(self, count, dtype="int32"):
        return self.torch.from_dlpack(self.world.zeros(count, dtype))

    def ordinary(self, count, dtype="int32"):
        return self.torch.zeros(count, dtype=getattr(self.torch, dtype), device=self.world.device)

    def counting(self, count, pe):
        return self.torch.arange(count, device=self.world.device).int() + 100_000 * pe


def check_ring(setup, team, count, blocking):
    inbox, arrived = setup.symmetric(2048), setup.symmetric(2, "int64")
    if team is None:
        return
    outbox, seen = setup.ordinary(2048), setup.ordinary(2048)
    setup.programs.ring[(2,)](setup.context(team), inbox, outbox, seen, arrived, count, blocking)
    expected = setup.counting(2048, (team.my_pe - 1) % team.n_pes).view(2, 1024)
    expected[:, count:] = 0
    assert seen.tolist() == expected.flatten().tolist()
    assert arrived.tolist() == [2, 2]


@on_pes(3, links=LINKS)
def test_a_signal_follows_what_the_program_has_stored_and_put(world):
    setup = Setup(world)
    # A word or less takes another path.
    for count, blocking in (1023, True), (2, True), (1023, False):
        check_ring(setup, world, count, blocking)


@on_pes(3, links=LINKS)
def test_a_context_has_its_teams_numbering(world):
    check_ring(Setup(world), world.split_strided(2, -2, 2), 1023, True)


@on_pes(3, links=("ipc", "tcp"))
def test_a_context_reaches_memory_that_is_newer_than_itself(world):
    setup = Setup(world)
    setup.context(world)
    ballast = world.empty(80 << 20, "uint8")
    whole = setup.torch.from_dlpack(ballast).view(setup.torch.int32)
    counter, tickets = whole[-4:].zero_(), setup.ordinary(1)
    world.barrier()
    setup.programs.draw_tickets[(1,)](setup.context(world), counter, tickets)
    assert tickets.item() in range(3)
    world.barrier()
    assert counter[0].item() == (3 if world.my_pe == 0 else 0)


def rows_after_puts_and_gets(setup, has_fence):
    world = setup.world
    x, flag = setup.symmetric(768), setup.symmetric(2)
    x[:256], flag[0] = setup.counting(256, world.my_pe), 1
    world.barrier()
    scratch, seen = setup.ordinary(512), setup.ordinary(1024)
    setup.programs.put_then_get[(1,)](setup.context(world), x, scratch, flag, seen, has_fence)
    world.barrier()
    return seen.view(4, 256).tolist()


@on_pes(3, links=LINKS)
def test_fence_barrier_and_quiet_order_puts_and_gets(world):
    setup = Setup(world)
    left, right = (setup.counting(256, (world.my_pe + side) % 3).tolist() for side in (-1, 1))
    assert rows_after_puts_and_gets(setup, True) == [left, left, right, right]


@on_pes(3, links=("strict",))
def test_strict_mode_shows_a_missing_fence(world):
    setup = Setup(world)
    left = setup.counting(256, (world.my_pe - 1) % 3).tolist()

    def shows_it():
        is_early = rows_after_puts_and_gets(setup, False)[0] != left
        return b"\1" in world.all_gather_bytes("verdicts", bytes([is_early]))

    # A slow interpreter may miss the pause between the two deliveries.
    assert any(shows_it() for _ in range(40))


@on_pes(3, links=LINKS)
def test_every_thread_gets_the_results_of_atomics_waits_and_tests(world):
    setup = Setup(world)
    words = [setup.symmetric(2, dtype) for dtype in ("int32", "int64", "float64", "int64")]
    seen = setup.ordinary(11 * 512, "float64")
    setup.programs.atomics[(1,)](setup.context(world), *words, seen)
    expected = [-5, 12, 12, 6, 0b0110 << 40, 0b0101 << 40, 0.1, 0, -7, 1, 0]
    assert [set(row) for row in seen.view(11, 512).tolist()] == [{it} for it in expected]
    assert [word.tolist() for word in words] == [[6, 0], [-1, 0], [0.1 + 2, 0], [-7, 0]]


@on_pes(3, links=LINKS)
def test_a_program_makes_an_atomic_once(world):
    setup = Setup(world)
    counter, tickets, drawn = setup.symmetric(1), setup.ordinary(20), setup.ordinary(60)
    setup.programs.draw_tickets[(20,)](setup.context(world), counter, tickets)
    world.all_gather(drawn, tickets)
    assert sorted(drawn.tolist()) == list(range(60))


@on_pes(3, links=("ipc", "tcp"))
def test_a_peer_pointer_reaches_a_mapped_heap_and_is_otherwise_null(world):
    setup = Setup(world)
    x, seen = setup.symmetric(1024), setup.ordinary(1024)
    x.copy_(setup.counting(1024, world.my_pe))
    world.barrier()
    for pe in range(4):
        setup.programs.read_peer[(1,)](setup.context(world), x, seen, pe)
        is_mapped = pe in world.shared.members
        assert seen.tolist() == (setup.counting(1024, pe).tolist() if is_mapped else [-1] * 1024)


@on_pes(3, links=("ipc",))
def test_a_wrong_type_raises_and_the_job_goes_on(world):
    setup = Setup(world)
    floats, words = setup.symmetric(4, "float32"), setup.symmetric(1, "int64")
    for mistake, text in setup.programs.MISTAKES.items():
        with pytest.raises(Exception, match=re.escape(text)):
            setup.programs.misuse[(1,)](setup.context(world), floats, words, mistake)
    if world.backend == "cpu":
        with pytest.raises(Exception, match="pass the kernel a tensor"):
            setup.programs.misuse[(1,)](setup.context(world), floats, world.zeros(1, int), "wait")
    world.barrier()
    assert words.item() == 0


def own_world(world):
    """A world of this PE alone, which a test may fail."""
    return rocshmem.init(unique_id=rocshmem.unique_id(), pe=0, n_pes=1, device=world.device)


def misuse_alone(setup, mistake):
    world = setup.world
    floats, words = setup.symmetric(4, "float32"), setup.symmetric(1, "int64")
    setup.programs.misuse[(1,)](setup.context(world), floats, words, mistake)
    words.item()
    world.check()


@on_pes(3, links=("ipc",))
def test_a_bad_pe_fails_the_job_with_the_cause(world):
    Setup(world)
    own = own_world(world)
    with pytest.raises(Exception, match="PE 7"):
        misuse_alone(Setup(own), "pe")
    with pytest.raises(rocshmem.JobError):
        own.finalize()


@on_pes(3, links=("ipc",))
def test_the_interpreter_refuses_a_peers_copy_of_an_ordinary_tensor(world):
    if world.backend != "cpu":
        pytest.skip("a GPU gives a null pointer")
    own = own_world(world)
    setup = Setup(own)
    ordinary = setup.counting(1024, 0)
    with pytest.raises(Exception, match="symmetric"):
        setup.programs.read_peer[(1,)](setup.context(own), ordinary, ordinary, 0)
    with pytest.raises(rocshmem.JobError):
        own.finalize()


@on_pes(3, links=("ipc",))
def test_ctrl_c_ends_an_interpreted_wait(world):
    if world.backend != "cpu":
        pytest.skip("only the interpreter waits on the host")
    own = own_world(world)
    setup = Setup(own)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupt_in("wait_until")
    with pytest.raises(KeyboardInterrupt):
        misuse_alone(setup, "wait")
    with pytest.raises(rocshmem.JobError, match="interrupted"):
        own.finalize()


def test_a_world_on_the_cpu_asks_for_the_interpreter():
    script = "import rocshmem.triton as rs, rocshmem; rs.context(rocshmem.init(device='cpu'))"
    ended = jobs.start([sys.executable, "-c", script], TRITON_INTERPRET="0")
    assert "KernelError" in ended.stderr
    assert "set TRITON_INTERPRET=1" in ended.stderr


@pytest.fixture(scope="module")
def interpret():
    script = "import rocshmem; print(int(rocshmem.init().backend == 'cpu'))"
    return jobs.start([sys.executable, "-c", script]).stdout.strip()


@pytest.mark.parametrize("link", ["ipc", "mixed"])
def test_the_example_gathers_and_multiplies(link, interpret):
    ended = jobs.run(EXAMPLE, 4 if link == "mixed" else 2, link=link, TRITON_INTERPRET=interpret)
    assert ended.stdout.count("product is right") == (4 if link == "mixed" else 2)


def test_the_manuals_kernel_runs(interpret):
    jobs.run(jobs.samples("python-kernels.md")[0], 2, TRITON_INTERPRET=interpret)
