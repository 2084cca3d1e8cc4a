"""The `torch.distributed` backend beside gloo, on the world's device.

One file holds them, since each file's jobs import PyTorch anew.
"""

import copy
import fractions
import functools
import itertools
import time
import warnings
from datetime import timedelta

import pytest
from backend_collectives import MOVES, REDUCTIONS, Case
from backend_streams import group_on_streams
from jobs import WAIT_LIMIT, on_pes
from timing import interrupt_in
from torch_jobs import (
    COMPILER,
    assert_equal,
    dist,
    need_gpu,
    numbers,
    own_group,
    rocshmem_torch,
    start,
    torch,
)

import rocshmem

Op = dist.ReduceOp
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float8_e4m3fn, torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [torch.bool, *INTEGERS, *FLOATS, *COMPLEX]
# Gloo lacks these, and so computes the expected values in another.
STAND_INS = {torch.int16: torch.int32, torch.float8_e4m3fn: torch.float32}
ONE_LINK = ("ipc",)


def compare(world, collective, dtype, count=3, layout=None, group=None, **options):
    gloo = start(world)

    def place(tensor):
        return (layout or (lambda it: it))(tensor.to(world.device))

    # Older releases' gloo takes complex numbers in few calls.
    def stand_in(tensor):
        return torch.view_as_real(tensor) if dtype.is_complex else tensor.to(wide)

    wide = STAND_INS.get(dtype, dtype)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        found = collective(Case(group, dtype, count, place, **options))
        op = options.get("op", Op.SUM)
        expected = collective(Case(gloo, dtype, count, stand_in, Op.SUM if op == Op.AVG else op))
    for ours, theirs in zip(found, expected, strict=True):
        what = f"{collective.__name__} of {count} rows of {dtype} with {options}"
        theirs = torch.view_as_complex(theirs) if dtype.is_complex else theirs
        if op == Op.AVG:
            theirs = (theirs / world.n_pes).to(dtype)
            if dtype.itemsize > 2 and dtype not in INTEGERS:
                torch.testing.assert_close(ours.cpu(), theirs, msg=what)
                continue
        assert_equal(ours, theirs.to(dtype), what)


@on_pes(3)
def test_reductions_match_gloo_for_every_dtype_and_operator(world):
    takes = [
        (Op.SUM, DTYPES),
        (Op.AVG, DTYPES[1:]),
        *((op, [torch.bool, *INTEGERS, *FLOATS]) for op in (Op.PRODUCT, Op.MIN, Op.MAX)),
        *((op, [torch.bool, *INTEGERS]) for op in (Op.BAND, Op.BOR, Op.BXOR)),
    ]
    for collective, (op, dtypes) in itertools.product(REDUCTIONS, takes):
        for dtype in dtypes:
            compare(world, collective, dtype, op=op)


@on_pes(3)
def test_other_collectives_match_gloo_for_every_dtype(world):
    for collective, dtype in itertools.product(MOVES, DTYPES):
        compare(world, collective, dtype)


@on_pes(3)
def test_empty_and_long_tensors(world):
    for collective, count in itertools.product(REDUCTIONS + MOVES, [0, 270_001]):
        compare(world, collective, torch.float32, count)


@on_pes(3)
def test_asynchronous_calls_on_strided_tensors(world):
    def transposed(tensor):
        return tensor.t().contiguous().t()

    def with_gaps(tensor):
        return torch.stack([tensor, tensor], -1)[..., 1]

    def misaligned(tensor):
        return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)

    for collective, layout in itertools.product(
        REDUCTIONS + MOVES, [transposed, with_gaps, misaligned]
    ):
        compare(world, collective, torch.bfloat16, 5, layout, is_async=True)


@on_pes(3)
def test_uneven_lists_in_several_rounds(world):
    from rocshmem.torch._backend import algorithms

    start(world)
    parts = [numbers((1000 * rank,), torch.int32, rank, world.device) for rank in range(3)]
    outs = [torch.empty_like(part) for part in parts]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(algorithms, "ROUND_BYTES", 5000)
        dist.all_gather(outs, parts[world.my_pe])
    assert_equal(torch.cat(outs), torch.cat(parts))
    dist.reduce_scatter(outs[world.my_pe], parts)
    assert_equal(outs[world.my_pe], 3 * parts[world.my_pe])


@on_pes(3, links=ONE_LINK)
def test_operands_that_overlap(world):
    start(world)
    me, ramp = world.my_pe, torch.arange(6.0, device=world.device)
    whole = ramp + 10 * me
    dist.all_to_all_single(whole, whole)
    assert whole.tolist() == [10 * rank + 2 * me + i for rank in range(3) for i in range(2)]
    for start_of_own in (2 * me, 1):
        whole = ramp.clone()
        dist.reduce_scatter_tensor(own := whole[start_of_own:][:2], whole)
        assert own.tolist() == [6 * me, 6 * me + 3]
        dist.all_gather_into_tensor(whole, own)
        assert_equal(whole, 3 * ramp)


@on_pes(3, links=ONE_LINK)
def test_unusual_tensors(world):
    start(world)
    ones = functools.partial(torch.ones, device=world.device)
    with torch.inference_mode():
        for_inference = ones(2, 2).t()
    symmetric = rocshmem_torch.empty(4, device=world.device).fill_(1)
    for tensor in [
        ones(()),
        ones(3, 3)[:1, 1],
        torch.nn.Parameter(ones(2, 2).t()),
        for_inference,
        symmetric if world.my_pe == 0 else ones(4),
    ]:
        dist.all_reduce(tensor, async_op=True).wait()
        dist.broadcast(tensor, 0)
        assert_equal(tensor.detach(), 3 * ones(tensor.shape))
    dist.all_gather_into_tensor(out := ones(3), (ones(()) * 2j).conj().imag[None])
    assert out.tolist() == [-2] * 3
    dist.all_reduce(tensor := ones(2), dist._make_nccl_premul_sum(0.5))
    assert tensor.tolist() == [1.5, 1.5]
    dist.reduce(tensor, 0)
    assert tensor.tolist() == [4.5 if world.my_pe == 0 else 1.5] * 2
    # Only the rank that is written needs memory for each element.
    dist.broadcast(tensor := ones(1).expand(2) if world.my_pe == 0 else 0 * ones(2), 0)
    assert tensor.tolist() == [1, 1]
    dist.reduce(tensor, 1)
    assert tensor.tolist() == [3 if world.my_pe == 1 else 1] * 2


@on_pes(3, links=ONE_LINK)
def test_an_average_of_integers_whose_sum_overflows(world):
    start(world)
    for dtype in [*INTEGERS, torch.uint16, torch.uint32]:
        extremes = [torch.iinfo(dtype).min, torch.iinfo(dtype).max]
        tensor = torch.tensor(extremes * 3, device=world.device).to(dtype)
        dist.reduce_scatter_tensor(out := tensor.new_empty(2), tensor, Op.AVG)
        dist.all_reduce(tensor, Op.AVG)
        assert (out.tolist(), tensor.tolist()) == (extremes, extremes * 3)


@on_pes(3, links=ONE_LINK)
def test_an_average_of_int64_is_exact_and_rounds_towards_zero(world):
    start(world)
    least, most = torch.iinfo(torch.int64).min, torch.iinfo(torch.int64).max
    rows = list(itertools.product([least, least + 1, -4, -3, -1, 0, 2, most - 1, most], repeat=3))
    expected = [int(fractions.Fraction(sum(row), 3)) for row in rows]
    tensor = torch.tensor(rows, device=world.device)[:, world.my_pe]
    dist.reduce_scatter(out := tensor.new_empty(len(rows) // 3), list(tensor.chunk(3)), Op.AVG)
    assert out.tolist() == expected[world.my_pe * len(out) :][: len(out)]
    dist.all_reduce(tensor, Op.AVG)
    assert tensor.tolist() == expected
    for collective in REDUCTIONS:
        compare(world, collective, torch.int64, 0, op=Op.AVG)


@on_pes(3, links=ONE_LINK)
def test_a_sparse_sum_matches_gloo(world):
    gloo, dense = start(world), numbers((9, 2), torch.float32, world.my_pe)
    dense[: 4 * world.my_pe + 1] = 0
    ours, theirs = dense.to(world.device).to_sparse(1), dense.to_sparse(1)
    dist.all_reduce(ours)
    dist.all_reduce(theirs, group=gloo)
    assert_equal(ours.to_dense(), theirs.to_dense())


@on_pes(3, links=ONE_LINK)
def test_coalescing_manager(world):
    start(world)
    tensors = [torch.ones(3 * count, device=world.device) for count in (1, 2)]
    parts = [torch.zeros(count, device=world.device) for count in (1, 2)]
    time.sleep(0.1 * world.my_pe)
    with dist._coalescing_manager(device=tensors[0].device, async_ops=True) as manager:
        for part, tensor in zip(parts, tensors):
            dist.reduce_scatter_tensor(part, tensor)
    manager.wait()
    assert torch.cat(parts).tolist() == [3] * 3
    with dist._coalescing_manager():
        for part, tensor in zip(parts, tensors):
            dist.all_gather_into_tensor(tensor, part)
    assert torch.cat(tensors).tolist() == [3] * 9


@on_pes(3, links=ONE_LINK)
def test_the_short_forms_of_a_groups_methods(world):
    start(world)
    group, tensor = dist.group.WORLD, torch.full((2,), world.my_pe, device=world.device)
    group.broadcast(tensor, 2).wait()
    group.allreduce(tensor).wait()
    group.allreduce([tensor], op=Op.PRODUCT).wait()
    assert tensor.tolist() == [6**3] * 2


@on_pes(3)
def test_objects(world):
    start(world)
    me, everyone = world.my_pe, [{"text": "é" * 1000 * rank} for rank in range(3)]
    dist.all_gather_object(found := [None] * 3, everyone[me])
    assert found == everyone
    dist.gather_object(everyone[me], found := [None] * 3 if me == 1 else None, dst=1)
    assert found == (everyone if me == 1 else None)
    dist.broadcast_object_list(found := [everyone[me], me], src=2)
    assert found == [everyone[2], 2]
    dist.scatter_object_list(found := [None], everyone if me == 0 else None)
    assert found == [everyone[me]]
    if me == 2:
        dist.send_object_list(everyone, 0)
    elif me == 0:
        assert dist.recv_object_list(found := [None] * 3, 2) == 2
        assert found == everyone


@on_pes(3)
def test_subgroups(world):
    start(world)
    for ranks in ([0, 2], [1]):
        group = dist.new_group(ranks)
        if world.my_pe in ranks:
            tensor = torch.tensor([world.my_pe + 1], device=world.device)
            dist.all_reduce(tensor, group=group)
            assert tensor.item() == sum(ranks) + len(ranks)
            dist.broadcast(tensor.fill_(world.my_pe), ranks[-1], group)
            assert tensor.item() == ranks[-1]
            dist.barrier(group)
            dist.destroy_process_group(group)
            with pytest.raises(rocshmem.StateError, match="destroyed"):
                group.allreduce([tensor])


@on_pes(3)
def test_asynchronous_work_returns_before_the_others_come(world):
    start(world)
    first, second = (torch.full((5,), value, device=world.device) for value in (1.0, 2.0))
    dist.all_reduce(first.clone())
    if world.my_pe != 0:
        world.all_gather_bytes("rank 0 has looked", b"")
    works = [dist.all_reduce(tensor, async_op=True) for tensor in (first, second)]
    if world.my_pe == 0:
        assert not works[0].is_completed()
        with pytest.raises(dist.DistBackendError, match="not complete after 0.01 s"):
            works[0].wait(timedelta(seconds=0.01))
        world.all_gather_bytes("rank 0 has looked", b"")
    future = works[1].get_future().then(lambda it: it.value()[0] + 1)
    assert future.wait().tolist() == [7] * 5
    assert works[0].result()[0].tolist() == [3] * 5
    assert works[0].is_completed() and works[0].is_success()


@on_pes(3, links=ONE_LINK)
def test_a_callback_may_wait_for_another_collective(world):
    start(world)

    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    tensors = [torch.ones(count, device=world.device) for count in range(1, 9)]
    futures = [dist.all_reduce(it, async_op=True).get_future().then(again) for it in tensors]
    assert torch.cat(torch.futures.wait_all(futures)).tolist() == [9] * 36


@on_pes(3)
def test_long_messages_in_both_directions_with_tags_out_of_order(world):
    start(world)
    me, counts = world.my_pe, [2_000_003, 0, 7]

    def message(source, tag):
        return torch.arange(counts[tag], dtype=torch.int32, device=world.device) + source + tag

    # The first group has no world on a GPU, so its messages pass through host memory.
    for group in (dist.new_group([0, 1]), None):
        if me == 2:
            continue
        sends = [dist.isend(message(me, tag), 1 - me, group, tag) for tag in range(3)]
        for tag in (2, 0, 1):
            dist.recv(found := message(9, tag), 1 - me, group, tag)
            assert torch.equal(found, message(1 - me, tag))
        assert all(send.wait() for send in sends)
        if group:
            dist.destroy_process_group(group)


@on_pes(3)
def test_messages_move_while_their_ranks_are_in_a_collective(world):
    start(world)
    sent = torch.arange(3_000_000, dtype=torch.int32, device=world.device)
    found, total = torch.empty_like(sent), torch.ones(1, device=world.device)
    dist.all_reduce(total)
    works = []
    if world.my_pe == 0:
        works = [dist.isend(sent, 1), dist.irecv(found, 2)]
    elif world.my_pe == 1:
        dist.recv(found, 0)
    else:
        dist.send(found := sent, 0)
    dist.all_reduce(total)
    assert all(work.wait() for work in works) and torch.equal(found, sent) and total.item() == 9


@on_pes(3)
def test_batches_and_any_source(world):
    start(world)
    me = world.my_pe
    own, found = torch.tensor([me], device=world.device), torch.zeros(3, 1, device=world.device)
    found = found.long()
    batch = [dist.P2POp(dist.irecv, found[rank], rank) for rank in range(3)]
    batch += [dist.P2POp(dist.isend, own, rank) for rank in range(3)]
    assert all(work.wait() for work in dist.batch_isend_irecv(batch))
    assert found.flatten().tolist() == [0, 1, 2]
    for value in range(20 if me != 0 else 0):
        dist.send(own.fill_(value), 0)
    received = {1: [], 2: []}
    for _ in range(40 if me == 0 else 0):
        received[dist.recv(own)].append(own.item())
    assert me != 0 or received == {1: list(range(20)), 2: list(range(20))}


@on_pes(3, links=ONE_LINK)
def test_bad_arguments_raise_before_anything_is_sent(world):
    start(world)
    ones = functools.partial(torch.ones, device=world.device)
    bad_calls = [
        (TypeError, "BAND does not take", lambda: dist.all_reduce(ones(1), Op.BAND)),
        (ValueError, "needs 6", lambda: dist.all_gather_into_tensor(ones(5), ones(2))),
        (ValueError, "needs 3", lambda: dist.all_gather([ones(1)] * 2, ones(1))),
        (TypeError, "dtypes", lambda: dist.reduce_scatter_tensor(ones(1), ones(3).int())),
        (ValueError, "do not split", lambda: dist.all_to_all_single(ones(4), ones(4))),
        (ValueError, "no rank 3", lambda: dist.broadcast(ones(1), group_src=3)),
        (ValueError, "no rank 7", lambda: dist.isend(ones(1), group_dst=7)),
        (ValueError, "not on meta", lambda: dist.all_reduce(ones(1).to("meta"))),
        (TypeError, "sparse_coo", lambda: dist.broadcast(ones(1).to_sparse(), 0)),
        (ValueError, "share memory", lambda: dist.irecv(ones(1).expand(2), 1)),
        (ValueError, "share memory", lambda: dist.all_reduce(ones(1).expand(2))),
        (ValueError, "share memory", lambda: dist.broadcast(ones(1).expand(2), 1)),
        (ValueError, "share memory", lambda: dist.all_gather([ones(1).expand(2)] * 3, ones(2))),
        (ValueError, "monitored_barrier is only", dist.monitored_barrier),
        (TypeError, "the tag is 'a'", lambda: dist.isend(ones(1), 1, tag="a")),
        (TypeError, "the tag is 0.5", lambda: dist.irecv(ones(1), 1, tag=0.5)),
        (ValueError, "64-bit", lambda: dist.isend(ones(1), 1, tag=1 << 63)),
        (TypeError, "AVG does not take", lambda: dist.all_reduce(ones(1).to(torch.uint64), Op.AVG)),
    ]
    for kind, words, call in bad_calls if world.my_pe == 0 else []:
        with pytest.raises(kind, match=words):
            call()
    dist.all_reduce(tensor := ones(1))
    assert tensor.item() == 3


@on_pes(3, links=ONE_LINK)
def test_a_message_that_cannot_be_stored_fails_only_its_receive(world):
    start(world)
    if world.my_pe == 0:
        tensor = torch.zeros(2, 2).t()
        first, second = dist.irecv(tensor, 1), dist.irecv(torch.zeros(1), 1)
        tensor.as_strided_((2, 2), (0, 0))
    world.barrier()
    if world.my_pe == 1:
        dist.send(torch.ones(4), 0)
        dist.send(torch.ones(1), 0)
    elif world.my_pe == 0:
        with pytest.raises(RuntimeError, match="single memory location"):
            first.wait(timedelta(seconds=WAIT_LIMIT))
        assert second.wait()


@on_pes(3)
def test_ranks_that_disagree_on_parts_get_an_error_and_go_on(world):
    start(world)
    me, ones = world.my_pe, functools.partial(torch.ones, device=world.device)
    splits = [1, 2, 0] if me == 2 else [1, 1, 1]
    with pytest.raises(rocshmem.MismatchError, match="rank 2 sends 8 bytes to rank 1, .* 4"):
        dist.all_to_all_single(ones(3), ones(3), [1, 1, 1], splits)
    with pytest.raises(rocshmem.MismatchError):
        dist.gather(ones(1), [ones(1)] * 3, dst=me)
    if me == 0:
        dist.send(ones(3), 1)
    elif me == 1:
        with pytest.raises(rocshmem.MismatchError, match="sent 12 bytes .* has 8"):
            dist.recv(ones(2), 0)
    dist.all_reduce(tensor := ones(1))
    assert tensor.item() == 3


@on_pes(3, links=ONE_LINK)
def test_ranks_that_make_different_calls_get_an_error(world):
    is_odd, ones = world.my_pe == 1, functools.partial(torch.ones, device=world.device)
    for call in [
        lambda group: dist.all_reduce(ones(0 if is_odd else 99_999), group=group),
        lambda group: dist.barrier(group) if is_odd else dist.all_reduce(ones(1), group=group),
        lambda group: dist.reduce(ones(1), int(is_odd), group=group, async_op=True).wait(),
    ]:
        with own_group(world) as group, pytest.raises(rocshmem.JobError, match="do not match"):
            call(group)


@on_pes(3, links=ONE_LINK)
def test_long_tensors_that_differ_are_named_by_their_whole_sizes(world):
    tensor = torch.ones(1_000_000 + world.my_pe)
    for call in (dist.all_reduce, functools.partial(dist.broadcast, src=0)):
        words = f"do not match.* has {tensor.nbytes} bytes"
        with own_group(world) as group, pytest.raises(rocshmem.JobError, match=words):
            call(tensor, group=group)


@on_pes(3)
def test_a_failure_reaches_waits_futures_and_later_calls(world):
    tensor = torch.ones(4, device=world.device)
    with own_group(world) as group:
        if world.my_pe != 0:
            works = [dist.irecv(tensor.clone(), 0, group), group.allreduce([tensor])]
        world.all_gather_bytes("all are waiting", b"")
        if world.my_pe == 0:
            group.abort()
        else:
            for wait in [it.wait for it in works] + [lambda: works[1].get_future().wait()]:
                with pytest.raises(RuntimeError, match="aborted the process group"):
                    wait()
            with pytest.raises(rocshmem.JobError):
                dist.all_reduce(tensor, group=group)


@on_pes(3, links=ONE_LINK)
def test_the_timeout_ends_a_collective_and_a_receive(world):
    tensor = torch.ones(1, device=world.device)
    for call in (dist.all_reduce, dist.recv):
        with own_group(world, timeout=timedelta(seconds=2)) as group:
            if world.my_pe == 0:
                started = time.monotonic()
                with pytest.raises(rocshmem.JobError, match="timed out after 2"):
                    call(tensor, group=group)
                assert time.monotonic() - started > 1.5


@on_pes(3, links=ONE_LINK)
def test_the_timeout_ends_the_wait_for_a_future(world):
    start(world)
    # Each rank waits in a group of its own, so that the limits run side by side.
    groups = [dist.new_group(timeout=timedelta(seconds=2)) for _ in range(3)]
    me, tensor = world.my_pe, torch.zeros(8 << 20, dtype=torch.uint8)
    calls = [
        lambda: dist.irecv(tensor, 1, groups[0]),
        lambda: dist.isend(tensor, 2, groups[1]),
        lambda: dist.all_reduce(tensor, group=groups[2], async_op=True),
    ]
    with pytest.raises(RuntimeError, match="timed out after 2"):
        calls[me]().get_future().then(lambda it: it.value()).wait()
    world.barrier()
    for group in groups:
        dist.destroy_process_group(group)


@on_pes(3, links=ONE_LINK)
def test_a_receives_callback_may_wait_for_another_message(world):
    start(world)
    first, second = torch.zeros(1), torch.zeros(1)
    if world.my_pe == 0:
        future = dist.irecv(first, 1).get_future()
        future = future.then(lambda _: dist.irecv(second, 1).get_future().wait())
    world.barrier()
    if world.my_pe == 0:
        future.wait()
        assert (first.item(), second.item()) == (1, 2)
    elif world.my_pe == 1:
        dist.send(first + 1, 0)
        time.sleep(0.1)
        dist.send(second + 2, 0)


@on_pes(3, links=ONE_LINK)
def test_ctrl_c_ends_a_collective_and_a_receive(world):
    tensor = torch.ones(1, device=world.device)
    with own_group(world) as group:
        collective = "await_event" if tensor.is_cuda else "Team.all_reduce"
        waits = [(dist.recv, "Transfer.wait"), (dist.all_reduce, collective)]
        for call, function in waits if world.my_pe == 0 else ():
            with pytest.raises(KeyboardInterrupt):
                interrupt_in(function)
                call(tensor, group=group)
        world.all_gather_bytes("rank 0 has been interrupted", b"")
        # On a GPU, its kernel is still waiting.
        group.abort()


@on_pes(3, links=ONE_LINK)
def test_a_receive_from_a_rank_that_has_left_fails_and_the_others_go_on(world):
    start(world)
    group, tensor = dist.new_group(), torch.tensor([world.my_pe])
    if world.my_pe == 1:
        dist.send(tensor, 0, group)
    elif world.my_pe == 0:
        dist.recv(tensor, 1, group)
        assert tensor.item() == 1
        with pytest.raises(rocshmem.JobError, match="rank 1 has left"):
            dist.recv(tensor, 1, group)
        with pytest.raises(rocshmem.JobError, match="rank 1 has left"):
            dist.send(torch.zeros(16 << 20, dtype=torch.uint8), 1, group)
        dist.send(tensor, 2, group)
        with pytest.raises(rocshmem.JobError, match="all other ranks have left"):
            dist.recv(tensor, None, group)
    else:
        dist.recv(tensor, 0, group)
        assert tensor.item() == 1
    dist.destroy_process_group(group)


@on_pes(3, links=ONE_LINK)
def test_the_gpu_path_matches_gloo(world):
    with group_on_streams(world, is_queued=False) as group:
        for collective, count in itertools.product(REDUCTIONS + MOVES, [0, 1001]):
            compare(world, collective, torch.int8, count, group=group, is_async=count > 0)


@on_pes(3, links=ONE_LINK)
def test_the_gpu_path_raises_when_a_kernel_has_left_garbage(world):
    def backward(group):
        tensor = torch.ones(9, requires_grad=True)
        tensor.register_hook(lambda it: group.allreduce([it.clone()]).get_future() and None)
        tensor.sum().backward()

    for call in [
        lambda group: dist.all_reduce(torch.ones(9), group=group),
        lambda group: dist.all_reduce(torch.ones(9), group=group, async_op=True).wait(),
        backward,
    ]:
        with (
            group_on_streams(world, is_queued=True) as group,
            pytest.raises(rocshmem.JobError, match="do not match"),
        ):
            dist.all_reduce(torch.ones(0), group=group) if world.my_pe == 1 else call(group)


@on_pes(3, links=ONE_LINK)
def test_ctrl_c_ends_the_gpu_paths_wait_for_sizes(world):
    with group_on_streams(world, is_queued=True) as group:
        if world.my_pe == 0:
            with pytest.raises(KeyboardInterrupt):
                interrupt_in("_read")
                dist.all_to_all_single(torch.ones(3), torch.ones(3), [1] * 3, [1] * 3, group)


@on_pes(3)
def test_a_graph_replays_collectives(world):
    need_gpu(world)
    start(world)
    source = torch.ones(3 * 4096, device=world.device)
    out, splits, graph = torch.empty_like(source), [4096] * 3, torch.cuda.CUDAGraph()

    def step():
        dist.all_to_all_single(out, source, splits, splits)
        dist.all_reduce(out)
        dist.all_reduce(out, async_op=True).wait()

    step()
    with torch.cuda.graph(graph):
        step()
    for value in range(3):
        source.fill_(value)
        graph.replay()
        assert_equal(out, 9 * source)


@on_pes(3, links=ONE_LINK)
def test_without_blocking_wait_the_host_runs_ahead(world):
    need_gpu(world)
    with own_group(world, pg_options=rocshmem_torch.Options(blocking_wait=False)) as group:
        tensor = torch.ones(4, device=world.device)
        if world.my_pe != 0:
            world.all_gather_bytes("rank 0 has returned", b"")
        dist.all_reduce(tensor, group=group)
        dist.all_reduce(tensor, group=group, async_op=True).wait()
        if world.my_pe == 0:
            world.all_gather_bytes("rank 0 has returned", b"")
        assert tensor.tolist() == [9] * 4


def assert_trains_like_one_rank(world, parallelize, splits_batch=True):
    start(world)
    torch.manual_seed(0)
    layers = torch.nn.Linear(5, 12), torch.nn.Tanh(), torch.nn.Linear(12, 2)
    alone = torch.nn.Sequential(*layers).to(world.device, torch.float64)
    parallel = parallelize(copy.deepcopy(alone))
    batch = torch.randn(6, 5, dtype=torch.float64).to(world.device)
    own = batch.chunk(3)[world.my_pe] if splits_batch else batch
    for model, inputs in ((alone, batch), (parallel, own)):
        for _ in range(3):
            model(inputs).square().mean().backward()
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= parameter.grad
            model.zero_grad()
    torch.testing.assert_close(parallel(batch) + 0, alone(batch))


def mesh_of(world):
    return dist.device_mesh.init_device_mesh(torch.device(world.device).type, (world.n_pes,))


@on_pes(3)
def test_ddp(world):
    ddp = torch.nn.parallel.DistributedDataParallel
    assert_trains_like_one_rank(world, functools.partial(ddp, find_unused_parameters=True))


@on_pes(3)
def test_fsdp2(world):
    from torch.distributed.fsdp import fully_shard

    def shard(model):
        fully_shard(model[0], mesh=mesh_of(world))
        return fully_shard(model, mesh=mesh_of(world))

    assert_trains_like_one_rank(world, shard)


@on_pes(3)
def test_tensor_parallelism(world):
    from torch.distributed.tensor import parallel

    def split(model):
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        return parallel.parallelize_module(model, mesh_of(world), plan)

    assert_trains_like_one_rank(world, split, splits_batch=False)


@on_pes(3)
def test_a_pipeline(world):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    start(world)
    torch.manual_seed(0)
    me, device, loss = world.my_pe, torch.device(world.device), torch.nn.MSELoss()
    alone = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3))).to(device)
    own, (batch, target) = copy.deepcopy(alone[me]), torch.randn(2, 6, 4).to(device)
    schedule = Schedule1F1B(PipelineStage(own, me, 3, device), 3, loss_fn=loss)
    schedule.step(*[batch] * (me == 0), target=target if me == 2 else None)
    loss(alone(batch), target).backward()
    torch.testing.assert_close(own.weight.grad, alone[me].weight.grad)


@on_pes(3, links=ONE_LINK)
def test_collectives_compile(world):
    start(world)

    def function(tensor, group):
        dist.all_reduce(tensor := tensor + 1, group=group)
        dist.all_gather_into_tensor(out := tensor.new_empty(6), tensor)
        return out * 2

    compiled = torch.compile(function, fullgraph=True, backend=COMPILER)
    assert compiled(torch.ones(2, device=world.device), dist.group.WORLD).tolist() == [12] * 6
