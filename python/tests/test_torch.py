"""Symmetric tensors, their handles and their collectives."""

import contextlib
import ctypes
import gc
import mmap
import time
import weakref
from unittest import mock

import pytest
from jobs import on_pes, run
from torch_jobs import COMPILER, assert_equal, dist, need_gpu, numbers, start, torch
from torch_jobs import rocshmem_torch as symm

import rocshmem


def filled(world, *size):
    start(world)
    return symm.empty(*size, device=world.device).fill_(world.my_pe + 1)


def test_without_a_process_group_tensors_are_in_the_programs_world():
    script = """
        import rocshmem, rocshmem.experts, rocshmem.torch as symm
        for _ in range(2):
            with rocshmem.init(device="cpu") as world:
                rocshmem.init(unique_id=rocshmem.unique_id(), pe=0, n_pes=1, device="cpu")
                buffer = rocshmem.experts.Buffer(None, device="cpu")
                assert world.is_symmetric(symm.zeros(4))
    """
    run(script, 2)


@on_pes(3)
def test_empty_and_zeros(world):
    start(world)
    for size, dtype in [((2, 3), torch.bfloat16), (((),), torch.complex64), (([0, 4],), None)]:
        tensor = symm.zeros(*size, dtype=dtype, device=world.device)
        assert_equal(tensor, torch.zeros(*size, dtype=dtype))
        assert tensor.device == torch.device(world.device)
    with torch.device(world.device):
        assert symm.get_world().is_symmetric(symm.empty(5)[1:])
    with pytest.raises(rocshmem.MismatchError):
        symm.empty(1000 * (world.my_pe + 1), device=world.device)


@on_pes(3)
def test_collectives(world):
    start(world)
    me, everyone = world.my_pe, [numbers((3, 700), torch.float32, rank) for rank in range(3)]
    everyone = torch.stack(everyone).to(world.device)
    source, out = filled(world, 3, 700).copy_(everyone[me]), filled(world, 3, 700)
    assert_equal(symm.one_shot_all_reduce(source, "max"), everyone.amax(0))
    assert_equal(symm.all_to_all(out, source), everyone[:, me])
    assert_equal(symm.all_gather(out, source[1]), everyone[:, 1])
    assert_equal(symm.reduce_scatter(out[0], source), everyone.sum(0)[me])
    name = dist.group.WORLD.group_name
    assert_equal(symm.two_shot_all_reduce_(source, "sum", name), everyone.sum(0))
    assert_equal(symm.broadcast_(out.fill_(me), 2), torch.full_like(out, 2))
    symm.synchronize()


@on_pes(3, links=("ipc",))
def test_a_handle_reaches_mapped_ranks(world):
    tensor, after = filled(world, 8), (world.my_pe + 1) % 3
    handle = symm.rendezvous(tensor, dist.group.WORLD)
    assert symm.rendezvous(tensor[2:], dist.group.WORLD.group_name) is handle
    assert (handle.rank, handle.world_size, handle.buffer_size) == (world.my_pe, 3, 32)
    handle.barrier()
    theirs = handle.get_buffer(after, (2, 2), torch.float32, 4)
    assert theirs.tolist() == [[after + 1] * 2] * 2
    assert theirs.data_ptr() == handle.buffer_ptrs[after] + 16
    theirs.fill_(9)
    handle.put_signal(after, channel=2)
    handle.barrier()
    assert tensor.tolist() == [world.my_pe + 1] * 4 + [9] * 4
    pad = handle.get_signal_pad(after, dtype=torch.int32)
    assert pad.data_ptr() == handle.signal_pad_ptrs[after]
    assert pad.nonzero().tolist() == [[2 * 3 + world.my_pe]]
    for address, expected in [
        (handle.buffer_ptrs_dev, handle.buffer_ptrs),
        (handle.signal_pad_ptrs_dev, handle.signal_pad_ptrs),
    ]:
        table = torch._C._construct_storage_from_data_pointer(address, tensor.device, 3 * 8)
        assert tensor.new_empty(0, dtype=torch.int64).set_(table).tolist() == expected


@on_pes(3)
def test_a_signal_follows_puts_and_is_consumed(world):
    tensor, me = filled(world, 4), world.my_pe
    handle, before, after = symm.rendezvous(tensor), (me - 1) % 3, (me + 1) % 3
    stream = torch.cuda.current_stream() if tensor.is_cuda else None
    handle.barrier()
    for turn in range(5):
        handle.team.put(tensor, torch.full_like(tensor, 10 * turn + me), after, stream=stream)
        handle.put_signal(after)
        handle.wait_signal(before)
        assert tensor.tolist() == [10 * turn + before] * 4
        handle.put_signal(before, channel=1)
        handle.wait_signal(after, channel=1)
    assert not handle.get_signal_pad(me, dtype=torch.int32).any()


@contextlib.contextmanager
def own_handle(world, is_queued=False):
    """A handle in a world that a test may ruin. With `is_queued` the CPU has a stream too."""
    own = rocshmem.init(device=world.device)
    handle = symm.Handle(own, own.zeros(1), torch.device(world.device))
    with pytest.MonkeyPatch.context() as patch:
        if is_queued and world.device == "cpu":
            stream = own.stream()
            patch.setattr(symm._memory, "current_stream", lambda _: stream)
        world.barrier()
        yield handle
    world.barrier()
    with contextlib.suppress(rocshmem.JobError):
        own.finalize()


@on_pes(3, links=("ipc",))
def test_a_wait_that_passes_timeout_ms_fails_the_job(world):
    def compiled(handle):
        torch.compile(lambda: handle.barrier(timeout_ms=50), backend="eager")()

    for is_queued, call in [
        (False, lambda handle: handle.wait_signal(1, timeout_ms=50)),
        (True, lambda handle: handle.wait_signal(1, timeout_ms=50)),
        (True, lambda handle: handle.barrier(timeout_ms=50)),
        (False, compiled),
    ]:
        with own_handle(world, is_queued) as handle:
            if world.my_pe == 0:
                started = time.monotonic()
                with pytest.raises(rocshmem.JobError, match="timed out after 50 ms"):
                    call(handle)
                assert time.monotonic() - started >= 0.05


@on_pes(3, links=("ipc",))
def test_timeout_ms_counts_neither_earlier_work_nor_later_time(world):
    with own_handle(world, is_queued=True) as handle:
        if world.my_pe == 0:
            handle.put_signal(0, timeout_ms=1000)
            handle.wait_signal(1)
            handle.wait_signal(0, timeout_ms=1000)
        elif world.my_pe == 1:
            time.sleep(1.2)
            handle.put_signal(0)
        handle.barrier(timeout_ms=1 << 63)


@on_pes(3, links=("tcp",))
def test_a_rank_that_is_not_mapped_has_no_buffer(world):
    handle, after = symm.rendezvous(filled(world, 4)), (world.my_pe + 1) % 3
    assert handle.buffer_ptrs[after] == 0
    with pytest.raises(ValueError, match="not mapped"):
        handle.get_buffer(after, (4,), torch.float32)


@on_pes(3)
def test_subgroups(world):
    start(world)
    group, _ = dist.new_subgroups_by_enumeration([[0, 2], [1]], backend="gloo")
    for tensor in (filled(world, 4), filled(world, 4)):
        assert symm.rendezvous(tensor, group).rank == dist.get_rank(group)
        assert symm.all_reduce_(tensor, group=group).tolist() == [[4, 2, 4][world.my_pe]] * 4
    with pytest.raises(rocshmem.MismatchError, match="not all of those ranks"):
        symm.rendezvous(filled(world, 4), None if world.my_pe == 2 else group)


@on_pes(3, links=("ipc",))
def test_a_tensor_does_not_keep_the_team_of_a_destroyed_group(world):
    tensor = filled(world, 4)
    group, _ = dist.new_subgroups_by_enumeration([[0, 2], [1]])
    team = weakref.ref(symm.rendezvous(tensor, group).team)
    dist.destroy_process_group(group)
    del group, _
    gc.collect()
    assert team() is None


@on_pes(3, links=("ipc",))
def test_bad_arguments(world):
    tensors = filled(world, 4), filled(world, 4)
    handle, other_group = symm.rendezvous(tensors[0]), start(world)
    for words, call in [
        ("not symmetric", lambda: symm.rendezvous(tensors[0].clone())),
        ("not on meta", lambda: symm.empty(1, device="meta")),
        ("do not fit", lambda: handle.get_buffer(0, (4,), torch.float32, 1)),
        ("no rank 3", lambda: handle.put_signal(3)),
        ("no channel -1", lambda: handle.wait_signal(0, -1)),
        ("timeout_ms is -1", lambda: handle.put_signal(0, timeout_ms=-1)),
        ("not contiguous", lambda: symm.all_reduce_(tensors[0][::2])),
        ("needs a rendezvous", lambda: symm.all_reduce_(tensors[0], group=other_group)),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(rocshmem.MismatchError, match="different tensors"):
        symm.rendezvous(tensors[world.my_pe % 2], other_group)


@on_pes(2, links=("ipc",))
def test_tensors_of_every_form(world):
    start(world)
    for form in [
        lambda x: x[1:],
        lambda x: x[2, 3],
        lambda x: x[:0],
        lambda x: x[1:2].t(),
        lambda x: torch.nn.Parameter(x).requires_grad_(False),
    ]:
        whole = torch.ones(3, 4, device=world.device)
        expected = whole.clone()
        form(expected).mul_(2)
        symm.all_reduce_(form(whole))
        assert_equal(whole, expected)
    # FSDP frees parameters so.
    freed = whole.clone()[1:]
    freed.untyped_storage().resize_(0)
    for error, words, tensor in [
        (TypeError, "int4", whole.char().view(torch.int4)),
        (TypeError, "no memory of its own", freed),
        (ValueError, "not contiguous", whole.t()),
        (ValueError, "not contiguous", whole[:1].expand(3, 4)),
        (ValueError, "not contiguous", whole.cfloat().conj()),
        (ValueError, "is on meta", whole.to("meta")),
        (TypeError, "bits8", whole.view(torch.bits8)),
    ]:
        with pytest.raises(error, match=words):
            world.broadcast(tensor, 0)


@on_pes(1, links=("ipc",))
def test_a_low_address_is_found_as_quickly_as_a_high_one(world):
    # CUDA puts heaps and ordinary tensors there under MPS.
    hint, mapping = ctypes.c_void_p(1 << 31), ctypes.CDLL(None).mmap
    mapping.restype = ctypes.c_void_p
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    address = mapping(hint, ctypes.c_size_t(16), access, flags, -1, None)
    assert address < 1 << 40
    low = torch.frombuffer((ctypes.c_float * 4).from_address(address), dtype=torch.float32)
    dest, questions = world.zeros(4, "float32"), []
    for source in torch.zeros(4), low.fill_(7):
        with mock.patch.object(torch.Tensor, "is_contiguous", return_value=True) as asked:
            world.put(dest, source, 0)
        questions.append(asked.call_count)
    world.quiet()
    assert questions[0] == questions[1]
    assert_equal(torch.from_dlpack(dest), low)


@on_pes(3, links=("ipc",))
def test_a_handle_lives_as_long_as_the_memory(world):
    tensor = filled(world, 4)
    handle, view = weakref.ref(symm.rendezvous(tensor)), tensor[1:]
    del tensor
    gc.collect()
    assert symm.rendezvous(view) is handle()
    del view
    gc.collect()
    assert handle() is None


def every_collective(tensor, out, group=None):
    symm.all_reduce_(tensor.add_(1), "sum", group)
    symm.all_to_all(out, symm.broadcast_(tensor, 1))
    symm.all_gather(tensor, symm.reduce_scatter(out[:2], tensor))
    return symm.all_reduce(tensor) * 2


@on_pes(3, links=("ipc",))
def test_collectives_compile_with_inductor(world):
    eager, compiled = ([filled(world, 6), filled(world, 6)] for _ in range(2))
    # These spare the trials of vector instructions, a precompiled header and a pool of processes.
    quick = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False, "compile_threads": 1}
    function = torch.compile(every_collective, fullgraph=True, options=quick)
    for _ in range(2):
        assert_equal(function(*compiled, dist.group.WORLD), every_collective(*eager))
        assert_equal(torch.cat(compiled), torch.cat(eager))


@on_pes(3, links=("ipc",))
def test_a_compiled_rank_makes_a_call_whose_result_only_others_use(world):
    def function(loss, gradient):
        total = symm.all_reduce(symm.all_reduce_(loss * 1))
        return symm.all_reduce_(gradient * 1), total if world.my_pe == 0 else None

    start(world)
    loss, gradient = (torch.full([2], value, device=world.device) for value in (1.0, 100.0))
    found, total = torch.compile(function, fullgraph=True, backend=COMPILER)(loss, gradient)
    assert found.tolist() == [300] * 2 and (total is None or total.tolist() == [9] * 2)


@on_pes(3, links=("ipc",))
def test_autograd_notices_that_a_collective_has_overwritten_a_tensor(world):
    start(world)
    saved = torch.ones(2, device=world.device, requires_grad=True).exp()
    symm.all_reduce_(saved, dist.ReduceOp.MAX)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


@on_pes(3, links=("strict",))
def test_a_handles_barrier_and_signal_follow_the_hosts_puts(world):
    tensor, me, stream = filled(world, 4), world.my_pe, None
    handle, before, after = symm.rendezvous(tensor), (me - 1) % 3, (me + 1) % 3
    with contextlib.ExitStack() as patches:
        if not tensor.is_cuda:
            # As on a GPU, the handle's calls then go to a stream.
            stream = handle.team.world.stream()
            patches.enter_context(
                mock.patch.object(symm._memory, "current_stream", lambda _: stream)
            )
        for turn in range(16):
            world.barrier()
            handle.team.put(tensor, torch.full_like(tensor, 10 * turn + me), after)
            if turn % 2:
                handle.barrier(timeout_ms=60_000)
            else:
                handle.put_signal(after)
                handle.wait_signal(before)
            if stream:
                stream.synchronize()
            assert tensor.tolist() == [10 * turn + before] * 4


@on_pes(3, links=("ipc",))
def test_a_compiled_function_keeps_its_order_around_a_barrier(world):
    tensor, after = filled(world, 4), (world.my_pe + 1) % 3
    handle = symm.rendezvous(tensor)
    theirs = handle.get_buffer(after, (4,), torch.float32)

    @torch.compile(backend=COMPILER)
    def function():
        tensor.mul_(10)
        handle.barrier()
        return theirs + 1

    assert function().tolist() == [10 * (after + 1) + 1] * 4


@on_pes(3)
def test_a_graph_replays_collectives_and_signals(world):
    need_gpu(world)
    eager, replayed = ([filled(world, 6), filled(world, 6)] for _ in range(2))
    handle, graph = symm.rendezvous(replayed[0]), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        handle.put_signal((world.my_pe + 1) % 3)
        handle.wait_signal((world.my_pe - 1) % 3)
        result = every_collective(*replayed)
        with pytest.raises(ValueError, match="cannot capture"):
            handle.barrier(timeout_ms=1000)
        handle.barrier()
    for _ in range(3):
        expected = every_collective(*eager)
        graph.replay()
        assert_equal(result, expected)
    symm.synchronize()
