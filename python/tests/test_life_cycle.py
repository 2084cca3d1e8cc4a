"""How a PE starts and ends, and how it behaves as a Python process.

These run on the CPU, since some end PEs abruptly.
"""

import shutil
import sys

import pytest
from jobs import run, start

import rocshmem

HELLO = """
world = rocshmem.init({})
world.all_reduce(x := array.array("i", [world.my_pe + 1]))
os.write(1, f"sum {{x[0]}}\\n".encode())
"""


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("ROCSHMEM_DEVICE", "cpu")


def hello(arguments="", before=""):
    return f"import array, os, sys, rocshmem\n{before}{HELLO.format(arguments)}"


def assert_sums(ended, n_pes):
    expected = [f"sum {n_pes * (n_pes + 1) // 2}"] * n_pes
    assert (ended.returncode, ended.stdout.splitlines()) == (0, expected), ended.stderr


def test_a_script_runs_alone_and_exits_cleanly_without_finalize():
    alone, together = start([sys.executable, "-c", hello()]), run(hello(), 3)
    assert_sums(alone, 1)
    assert_sums(together, 3)
    assert alone.stderr == together.stderr == ""


def test_import_loads_no_array_library():
    check = "import sys, rocshmem; assert not {'numpy', 'torch', 'cupy'} & set(sys.modules)"
    assert start([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_meet_by_a_unique_id(method, tmp_path):
    (tmp_path / "main.py").write_text(f"""
import multiprocessing, rocshmem

def pe(number, queue):
    if number == 0:
        queue.put(id := rocshmem.unique_id())
    else:
        id = queue.get()
    exec({hello("unique_id=id, pe=number, n_pes=2")!r})

if __name__ == "__main__":
    context = multiprocessing.get_context({method!r})
    queue = context.Queue()
    processes = [context.Process(target=pe, args=(number, queue)) for number in range(2)]
    [process.start() for process in processes]
    [process.join() for process in processes]
    assert [process.exitcode for process in processes] == [0, 0]
""")
    ended = start([sys.executable, tmp_path / "main.py"])
    assert_sums(ended, 2)
    assert ended.stderr == ""


@pytest.mark.parametrize("arguments", ["", "comm=MPI.COMM_WORLD.Split(0, -MPI.COMM_WORLD.rank)"])
def test_mpirun_and_mpi4py(arguments):
    pytest.importorskip("mpi4py")
    if not shutil.which("mpirun"):
        pytest.skip("there is no mpirun")
    script = hello(arguments, "from mpi4py import MPI" if arguments else "")
    command = ["mpirun", "-n", "3", sys.executable, "-c", script]
    anywhere = {
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    assert_sums(start(command, **anywhere), 3)


def test_torchrun_and_its_groups(tmp_path):
    pytest.importorskip("torch")
    before = """
import torch.distributed as dist
by_launcher = rocshmem.init()
# Several hosts have no secret file in common.
os.environ["LOCAL_WORLD_SIZE"] = "1"
by_store = rocshmem.init()
# Some releases of gloo announce their connections on standard output.
output = os.dup(1)
os.dup2(2, 1)
dist.init_process_group("gloo")
last = dist.new_group([1])
os.dup2(output, 1)
assert by_launcher.my_pe == by_store.my_pe == rocshmem.init().my_pe == dist.get_rank()
assert by_store.my_pe == 0 or rocshmem.init(group=last).n_pes == 1
"""
    (tmp_path / "main.py").write_text(hello("group=dist.group.WORLD", before))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    options = ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert_sums(start([*torchrun, *options, tmp_path / "main.py"], GLOO_SOCKET_IFNAME="lo"), 2)


def test_init_names_what_is_wrong(monkeypatch):
    for error, text, arguments in [
        (ValueError, "must be like 'cpu'", {"device": "gpu"}),
        (TypeError, "one way to meet", {"comm": 1, "group": 1}),
        (TypeError, "go together", {"pe": 0, "n_pes": 1}),
        (TypeError, "go together", {"unique_id": b""}),
        (ValueError, "there are 2 PEs", {"unique_id": b"", "pe": 2, "n_pes": 2}),
        (rocshmem.InitError, "has 128 bytes", {"unique_id": b"short", "pe": 0, "n_pes": 1}),
    ]:
        with pytest.raises(error, match=text):
            rocshmem.init(**arguments)
    monkeypatch.setenv("ROCSHMEM_HEAP_SIZE", "lots")
    with pytest.raises(rocshmem.InitError, match="ROCSHMEM_HEAP_SIZE"):
        rocshmem.init()


def test_calls_after_finalize_raise():
    with rocshmem.init() as world:
        x, stream = world.zeros(1, int), world.stream()
    for call in [
        world.barrier,
        world.stream,
        lambda: world.zeros(1),
        lambda: world.atomic(x, "add", 1, 0),
        lambda: world.all_reduce(x, stream=stream),
    ]:
        with pytest.raises(rocshmem.StateError, match="finalized"):
            call()
    world.finalize()


def test_a_wait_lets_other_threads_run():
    script = """
        import threading, time, rocshmem
        world = rocshmem.init()
        word, stream = world.zeros(1, int), world.stream()
        for value, wait in enumerate([{}, {"stream": stream}], 1):
            threading.Timer(0.1, world.signal, (word, value, 0)).start()
            world.wait_until(word, "==", value, **wait)
            stream.synchronize()
    """
    run(script, 1)


@pytest.mark.parametrize(
    ("function", "wait"),
    [
        ("Team.wait_until", "world.wait_until(x, '==', 1)"),
        ("Team.all_reduce", "world.all_reduce(x)"),
        ("Team.all_reduce", "world.all_reduce(bytearray(8))"),
        ("World.zeros", "world.zeros(1)"),
        ("<lambda>", "world.barrier(stream=stream); (lambda: stream.synchronize())()"),
        ("World.finalize", "world.finalize()"),
    ],
)
def test_ctrl_c_ends_a_wait_and_the_job(function, wait):
    script = f"""
        import signal, time, rocshmem, timing
        signal.signal(signal.SIGINT, signal.default_int_handler)
        world = rocshmem.init()
        try:
            x, stream = world.zeros(1, int), world.stream()
            while world.my_pe == 1:
                time.sleep(0.01)
                world.check()
            timing.interrupt_in({function!r})
            {wait}
        except (KeyboardInterrupt, rocshmem.JobError) as error:
            print(repr(error))
    """
    other, own = sorted(run(script, 2).stdout.splitlines())
    assert own == "KeyboardInterrupt()" and "it was interrupted" in other


def test_ctrl_c_ends_init():
    script = """
        import signal, rocshmem, timing
        signal.signal(signal.SIGINT, signal.default_int_handler)
        timing.interrupt_in("init")
        try:
            rocshmem.init(unique_id=rocshmem.unique_id(), pe=0, n_pes=2)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run(script, 1).stdout == "interrupted\n"


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        ("sys.exit(3)", 3, "PE 1 died or left"),
        ("os.kill(os.getpid(), 9)", 137, "PE 1 died or left"),
    ],
)
def test_a_pe_that_ends_early_ends_the_others_waits(ending, status, cause):
    script = f"""
        import os, signal, sys, rocshmem
        world = rocshmem.init()
        # The launcher would end a PE that is slow to notice.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            x = world.zeros(1, int)
            if world.my_pe == 1:
                {ending}
            world.wait_until(x, "==", 1)
        except rocshmem.JobError as error:
            print(error, flush=True)
    """
    assert cause in run(script, 2, status=status).stdout


def test_an_exit_during_a_collective_is_the_cause():
    script = """
        import sys, rocshmem
        world = rocshmem.init()
        if world.my_pe == 1:
            sys.exit(3)
        world.barrier()
    """
    assert "PE 1 died or left" in run(script, 2, status=3).stderr


@pytest.mark.parametrize("link", ["ipc", "tcp"])
def test_pes_that_exit_in_turn_leave_the_others_to_finish(link):
    script = """
        import time, rocshmem
        world = rocshmem.init()
        turn = world.zeros(1, int)
        if world.my_pe > 0:
            world.wait_until(turn, "==", 1)
            time.sleep(1.5 if world.my_pe == 1 else 0)
        world.signal(turn, 1, (world.my_pe + 1) % world.n_pes)
    """
    assert run(script, 4, link=link).stderr == ""


def test_a_wait_for_a_pe_that_has_exited_ends_while_another_finalizes():
    script = """
        import rocshmem
        world = rocshmem.init()
        never = world.zeros(1, int)
        [int, world.finalize, lambda: world.wait_until(never, "==", 1)][world.my_pe]()
    """
    assert "PE 0 died or left" in run(script, 3, status=1).stderr


def test_a_collective_that_needs_a_pe_that_has_exited_ends_while_another_works():
    script = """
        import time, rocshmem
        world = rocshmem.init()
        if world.my_pe == 1:
            world.barrier(stream=(stream := world.stream()))
            stream.synchronize()
        while world.my_pe == 2:
            time.sleep(0.01)
            world.check()
    """
    assert "PE 0 died or left" in run(script, 3, status=1).stderr


def test_queued_work_is_finished_at_exit():
    script = """
        import threading, rocshmem
        world = rocshmem.init()
        go, done, stream = world.zeros(1, int), world.zeros(1, int), world.stream()
        if world.my_pe == 1:
            world.wait_until(go, "==", 1, stream=stream)
            world.signal(done, 1, 0, stream=stream)
        else:
            threading.Timer(1.5, world.signal, (go, 1, 1)).start()
            world.wait_until(done, "==", 1)
    """
    assert run(script, 2).stderr == ""


def test_a_failure_that_the_program_never_saw_is_no_success(tmp_path):
    script = """
        import sys, rocshmem
        world = rocshmem.init()
        left_open = open(f"{sys.argv[1]}/{world.my_pe}", "w")
        left_open.write("kept")
        world.all_reduce(world.zeros(2)[: world.my_pe + 1], stream=world.stream())
    """
    assert "the job has failed" in run(script, 2, tmp_path, status=1).stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["kept"] * 2


def test_a_forked_child_does_no_harm():
    script = """
        import gc, os, sys, warnings, numpy, rocshmem
        warnings.simplefilter("ignore", DeprecationWarning)
        world = rocshmem.init()
        x, stream, team = world.zeros(1, int), world.stream(), world.split(0)
        numpy.asarray(x)[0] = 1
        if os.fork() == 0:
            for call in [world.barrier, stream.synchronize, lambda: world.zeros(1), world.finalize]:
                try:
                    call()
                    sys.exit(1)
                except rocshmem.StateError:
                    pass
            del x, stream, team, world
            gc.collect()
            sys.exit(0)
        assert os.wait()[1] == 0
        team.all_reduce(x)
        assert numpy.asarray(x)[0] == 2
    """
    assert run(script, 2).stderr == ""


def test_a_data_loaders_workers_do_no_harm():
    pytest.importorskip("torch")
    script = """
        import rocshmem, torch
        world = rocshmem.init()
        data = torch.from_dlpack(world.zeros(4)).fill_(1)
        for batch in torch.utils.data.DataLoader(data, batch_size=2, num_workers=1):
            world.all_reduce(batch)
            assert batch.tolist() == [2, 2]
        world.all_reduce(data)
        world.finalize()
        del world
        assert data.tolist() == [2] * 4
    """
    run(script, 2)
