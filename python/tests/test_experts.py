"""Both modes of the expert exchange, beside plain PyTorch."""

import contextlib
import itertools
import operator
import time
import types

import pytest
from expert_layers import (
    Layer,
    assert_rounded,
    assert_same_bits,
    buffer_of,
    experts,
    layers,
    new_buffer,
    own_batch,
    quantized,
    torch,
)
from jobs import on_pes, run, samples
from timing import with_longer_pauses

import rocshmem

# With 3, one node has two ranks and the other one.
EVERYWHERE = on_pes(
    3, links=("ipc", "tcp", "strict"), also=[(1, "ipc"), (2, "ipc"), (4, "mixed"), (8, "mixed")]
)
FORMS = {
    "bf16": {"use_fp8": False},
    "fp8": {},
    "rounded": {"round_scale": True},
    "exponents": {"round_scale": True, "use_ue8m0": True},
}


def dispatch_quickly(buffer, layer, batch, **options):
    return buffer.low_latency_dispatch(*batch[:2], layer.most_tokens, layer.experts, **options)


def check_rows(world, layer, form, received, counts):
    x, choices, _ = layer.all_tokens()
    for local in range(layer.local_experts):
        rows = x[(choices == world.my_pe * layer.local_experts + local).nonzero()[:, 0]]
        assert counts[local] == len(rows), layer
        if form == "bf16":
            assert_same_bits(received[local, : len(rows)], rows, layer)
            continue
        values, scales = quantized(rows, rounds=form != "fp8")
        if form == "exponents":
            exponents = (scales.view(torch.int32) >> 23).to(torch.uint8)
            padded = torch.nn.functional.pad(exponents, (0, -exponents.shape[1] % 4))
            scales = padded.flatten().view(torch.int32).view(len(rows), padded.shape[1] // 4)
        assert_same_bits(received[0][local, : len(rows)], values, (layer, form))
        assert_same_bits(received[1][local, : len(rows)], scales, (layer, form))
        assert received[1].transpose(1, 2).is_contiguous()


def answer(world, layer, rows):
    """Expert e multiplies by e + 1."""
    first = world.my_pe * layer.local_experts + 1
    factors = torch.arange(first, first + layer.local_experts, device=world.device)
    return (rows.float() * factors.view(-1, 1, 1)).bfloat16()


def check_sums(world, layer, found):
    x, choices, weights = layer.batch(world.my_pe)
    terms = (x.float()[:, None] * (choices[..., None] + 1)).bfloat16().double() * weights[..., None]
    assert_rounded(found, terms.sum(1), terms.abs().sum(1), layer)


@EVERYWHERE
def test_low_latency_matches_the_reference(world):
    buffer = buffer_of(world)
    for layer in layers(world.n_pes):
        batch = own_batch(world, layer)
        totals = torch.zeros(layer.local_experts, dtype=torch.int32, device=world.device)
        for form, options in reversed(FORMS.items()):
            received, counts, handle, *_ = dispatch_quickly(
                buffer, layer, batch, cumulative_local_expert_recv_stats=totals, **options
            )
            check_rows(world, layer, form, received, counts.cpu())
        assert torch.equal(totals, counts * len(FORMS))
        answers = answer(world, layer, received)
        sums, *_ = buffer.low_latency_combine(answers, *batch[1:], handle)
        check_sums(world, layer, sums)

        buffer.get_next_low_latency_combine_buffer(handle).copy_(answers)
        out = torch.empty_like(sums)
        again, event, _ = buffer.low_latency_combine(
            answers.zero_(), *batch[1:], handle, zero_copy=True, async_finish=True, out=out
        )
        event.current_stream_wait()
        assert again is out
        assert_same_bits(out, sums)
    buffer.synchronize()


@on_pes(3, links=("ipc", "tcp", "strict"), also=[(4, "mixed")])
def test_two_results_are_in_flight_and_their_hooks_come_in_any_order(world):
    buffer, pair = buffer_of(world), [Layer(world.n_pes, seed=seed) for seed in (1, 2)]
    batches = [own_batch(world, layer) for layer in pair]
    options = {"use_fp8": False, "return_recv_hook": True}
    for order in (list, reversed):
        results = [dispatch_quickly(buffer, *both, **options) for both in zip(pair, batches)]
        with pytest.raises(ValueError, match="two results are in flight"):
            dispatch_quickly(buffer, pair[0], batches[0])
        with pytest.raises(ValueError, match="has not been received"):
            buffer.low_latency_combine(results[0][0], *batches[0][1:], results[0][2])
        for *_, hook in order(results):
            hook()
        sums = []
        for layer, batch, (rows, counts, handle, *_) in zip(pair, batches, results):
            check_rows(world, layer, "bf16", rows, counts.cpu())
            answers = answer(world, layer, rows)
            # The second has no hook, and so receives both.
            sums.append(
                buffer.low_latency_combine(answers, *batch[1:], handle, return_recv_hook=not sums)
            )
            answers.zero_()
        sums[0][2]()
        for layer, (found, *_) in zip(pair, sums):
            check_sums(world, layer, found)


@on_pes(3, links=("ipc",))
def test_sending_waits_for_nobody_and_the_statistics_show_the_slow_rank(world):
    buffer, layer = buffer_of(world), Layer(3)
    batch = own_batch(world, layer)

    def shows_the_slow_rank(pause):
        waits = torch.zeros(3, dtype=torch.int64, device=world.device)
        if world.my_pe == 2:
            world.all_gather_bytes("the others have sent", b"")
            time.sleep(pause)
        *_, hook = dispatch_quickly(
            buffer, layer, batch, dispatch_wait_recv_cost_stats=waits, return_recv_hook=True
        )
        if world.my_pe != 2:
            buffer.synchronize()
            world.all_gather_bytes("the others have sent", b"")
        hook()
        # At any clock rate over 100 MHz.
        return world.my_pe == 2 or waits[2] > pause / 3 * 10**8 + waits[world.my_pe]

    with_longer_pauses(world, shows_the_slow_rank)


@on_pes(2, links=("ipc",))
def test_two_sends_after_a_whole_call_wait_for_nobody(world):
    buffer, layer = buffer_of(world), Layer(2)
    batch = own_batch(world, layer)
    dispatch_quickly(buffer, layer, batch)
    if world.my_pe == 1:
        world.all_gather_bytes("the other has sent", b"")
    hooks = [dispatch_quickly(buffer, layer, batch, return_recv_hook=True)[-1] for _ in range(2)]
    if world.my_pe == 0:
        buffer.synchronize()
        world.all_gather_bytes("the other has sent", b"")
    for hook in hooks:
        hook()
    buffer.synchronize()


def dispatch(buffer, layer, x, choices, weights, **options):
    by_rank, _, by_expert, goes_to, _ = buffer.get_dispatch_layout(choices, layer.experts)
    return buffer.dispatch(x, None, by_rank, None, goes_to, by_expert, choices, weights, **options)


def goes_to(layer, choices):
    ranks = choices.div(layer.local_experts, rounding_mode="floor")
    return (ranks[..., None] == torch.arange(layer.ranks)).any(1)


@EVERYWHERE
def test_normal_mode_matches_the_reference(world):
    buffer, me = buffer_of(world), world.my_pe
    for layer, config in zip(layers(world.n_pes), itertools.cycle([None, experts.Config(1)])):
        x, choices, weights = own_batch(world, layer)
        by_rank, _, by_expert, found, _ = buffer.get_dispatch_layout(choices, layer.experts)
        expected = goes_to(layer, choices.cpu())
        assert torch.equal(found.cpu(), expected) and by_rank.tolist() == expected.sum(0).tolist()
        assert by_expert.tolist() == [(choices == e).sum() for e in range(layer.experts)]

        all_x, all_choices, all_weights = layer.all_tokens()
        is_mine = goes_to(layer, all_choices)[:, me]
        local = all_choices[is_mine] - me * layer.local_experts
        is_elsewhere = (local < 0) | (local >= layer.local_experts)
        rows, row_choices, row_weights, counts, handle, _ = dispatch(
            buffer, layer, x, choices, weights, expert_alignment=4, config=config
        )
        assert_same_bits(rows, all_x[is_mine], layer)
        assert_same_bits(row_choices, local.masked_fill(is_elsewhere, -1), layer)
        assert_same_bits(row_weights, all_weights[is_mine].masked_fill(is_elsewhere, 0), layer)
        assert counts == [((local == e).sum() + 3) // 4 * 4 for e in range(layer.local_experts)]

        values, scales = (it.to(world.device) for it in quantized(x.cpu()))
        # Programs keep scales with their dimensions swapped.
        received, *rest = buffer.dispatch((values, scales.t().contiguous().t()), handle)
        assert rest[:3] == [None] * 3
        for found, part in zip(received, quantized(all_x[is_mine])):
            assert_same_bits(found, part, layer)

        biases = x, (x * 0.25).t().contiguous().t()
        sums, summed_weights, _ = buffer.combine(rows * 2**me, handle, row_weights, biases, config)
        factors = 1.25 + (expected * 2.0 ** torch.arange(layer.ranks)).sum(1, keepdim=True)
        exact = x.cpu().double() * factors
        assert_rounded(sums, exact, exact.abs(), layer)
        assert_same_bits(summed_weights, weights.masked_fill(choices < 0, 0), layer)
        assert_same_bits(buffer.combine(rows * 2**me, handle, bias=biases)[0], sums, layer)
    buffer.synchronize()


@on_pes(10, links=("ipc",))
def test_a_token_comes_back_from_more_ranks_than_a_thread_has_loads(world):
    layer = Layer(10, "skewed", most_tokens=30, top_k=10, local_experts=1)
    buffer = experts.Buffer(None, 16 << 20, device=world.device)
    x, choices, weights = own_batch(world, layer)
    x = x.sign()
    rows, _, row_weights, _, handle, _ = dispatch(buffer, layer, x, choices, weights)
    sums, summed_weights, _ = buffer.combine(rows * (world.my_pe + 1), handle, row_weights)
    assert torch.equal(sums, x * 55) and torch.equal(summed_weights, weights)
    buffer.destroy()


@on_pes(3)
def test_a_worst_case_size_and_the_communication_stream(world):
    buffer, layer = buffer_of(world), Layer(3)
    batch = own_batch(world, layer)
    rows, choices, *_ = dispatch(buffer, layer, *batch)
    options = {"async_finish": True, "allocate_on_comm_stream": True}
    padded, padded_choices, _, counts, handle, event = dispatch(
        buffer, layer, *batch, num_worst_tokens=27, **options
    )
    sums, _, event = buffer.combine(padded, handle, previous_event=event, **options)
    with event:
        assert counts == [] and len(padded) == 27 and event.event is not None
    assert_same_bits(padded[: len(rows)], rows)
    assert torch.equal(padded_choices[: len(rows)], choices)
    assert (padded_choices[len(rows) :] == -1).all()
    copies = goes_to(layer, batch[1].cpu()).sum(1, keepdim=True)
    assert torch.equal(sums.cpu(), (batch[0].cpu().float() * copies).bfloat16())


class SlowStream:
    """A double of a GPU's stream, whose work ends only while the host keeps asking about it."""

    cuda_stream = 0

    def __init__(self, is_slow):
        self.is_slow, self.queued, self.ended = is_slow, 0, 0

    def record_event(self):
        earlier = self.queued

        def query():
            has_ended = not self.is_slow or self.ended >= earlier
            self.ended += not has_ended
            return has_ended

        return types.SimpleNamespace(query=query)

    def wait_stream(self, other):
        pass


@pytest.mark.parametrize("slow", ["current", "side"])
def test_the_host_stays_few_asynchronous_calls_ahead_of_a_slow_stream(slow, monkeypatch):
    streams = {name: SlowStream(name == slow) for name in ("current", "side")}
    monkeypatch.setattr(torch.cuda, "Stream", lambda *_, **__: streams["side"])
    monkeypatch.setattr(torch.cuda, "current_stream", lambda *_: streams["current"])
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    turns, stream = experts._streams.Turns(torch.device("cuda")), streams[slow]
    for number in range(1, 30):
        with turns.call(is_async=True):
            stream.queued += 1
        assert stream.queued - stream.ended == min(number, 8)


@on_pes(3, links=("ipc",))
def test_the_tensors_of_asynchronous_calls_do_not_pile_up(world):
    if world.device == "cpu":
        pytest.skip("it needs a GPU")
    buffer, layer = buffer_of(world), Layer(3)
    x, choices, _ = own_batch(world, layer)

    def peak_bytes(calls, slow_stream):
        buffer.synchronize()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["active_bytes.all.current"]
        with torch.cuda.stream(slow_stream):
            torch.cuda._sleep(500_000_000)
        for _ in range(calls):
            dispatch_quickly(buffer, layer, (x.clone(), choices), async_finish=True)
        buffer.synchronize()
        return torch.cuda.memory_stats()["active_bytes.all.peak"] - before

    for stream in (torch.cuda.current_stream(), buffer.get_comm_stream()):
        # The first call may load kernels, and so wait for the GPU.
        peak_bytes(1, stream)
        assert peak_bytes(100, stream) < 2 * peak_bytes(10, stream)


@on_pes(3, links=("ipc",), also=[(4, "mixed")])
def test_many_rounds_with_new_routing_and_a_slow_rank(world):
    buffer, layer, device = buffer_of(world), Layer(world.n_pes, hidden=128), world.device
    is_gpu, is_slow = device != "cpu", world.my_pe == 1
    wrong = torch.zeros((), dtype=torch.int64, device=device)
    torch.manual_seed(world.my_pe)

    def one_round():
        # Whole numbers, whose sums are exact.
        x = torch.randint(3, (layer.most_tokens, layer.hidden), device=device).bfloat16()
        choices = torch.rand(len(x), layer.experts, device=device).topk(layer.top_k).indices
        weights = torch.ones(choices.shape, device=device)
        rows, _, handle, _, hook = dispatch_quickly(
            buffer, layer, (x, choices), use_fp8=False, return_recv_hook=True
        )
        if is_slow:
            torch.cuda._sleep(50_000) if is_gpu else time.sleep(0.001)
        hook()
        sums, *_ = buffer.low_latency_combine(answer(world, layer, rows), choices, weights, handle)
        wrong.add_((sums != x * (choices + 1).sum(1, keepdim=True)).sum())
        room = layer.most_tokens * layer.ranks
        rows, local, _, _, handle, _ = dispatch(
            buffer, layer, x, choices, weights, num_worst_tokens=room
        )
        sums, *_ = buffer.combine(rows * (local >= 0).sum(1, keepdim=True), handle)
        wrong.add_((sums != x * layer.top_k).sum())

    one_round()
    if is_gpu:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            one_round()
    for _ in range(10_000 if is_gpu else 100):
        graph.replay() if is_gpu else one_round()
    buffer.synchronize()
    assert wrong == 0


@on_pes(3, links=("ipc",))
def test_gradients_match_those_of_a_local_layer(world):
    buffer, layer = buffer_of(world), Layer(3)
    x, choices, weights = own_batch(world, layer)
    factors = torch.arange(1.0, layer.experts + 1, device=world.device)

    def apply(x, choices, weights):
        return x.float() * (weights * factors[choices] * (choices >= 0)).sum(1, keepdim=True)

    def across_ranks(x, choices, weights):
        rows, local, weights, _, handle = experts.dispatch(
            buffer, x, choices, weights, layer.experts
        )
        choices = torch.where(local < 0, -1, local + world.my_pe * layer.local_experts)
        return experts.combine(buffer, apply(rows, choices, weights).bfloat16(), handle)

    def gradients(function):
        inputs = x.abs().requires_grad_(), weights.clone().requires_grad_()
        return torch.autograd.grad(function(inputs[0], choices, inputs[1]).float().sum(), inputs)

    for found, expected in zip(gradients(across_ranks), gradients(apply)):
        assert expected.any()
        torch.testing.assert_close(found, expected, rtol=0.02, atol=0)


@on_pes(2, links=("ipc",))
def test_a_compiled_layer_leaves_the_exchange_out_of_its_graphs(world):
    buffer, layer, graphs = buffer_of(world), Layer(2), []

    def function(x, choices, weights):
        rows, *_, handle = experts.dispatch(buffer, x * 2, choices, weights, layer.experts)
        x = experts.combine(buffer, rows * 2, handle)
        rows, _, handle, _, hook = buffer.low_latency_dispatch(
            x * 2, choices, layer.most_tokens, layer.experts, use_fp8=False, return_recv_hook=True
        )
        hook()
        return buffer.low_latency_combine(rows * 2, choices, weights, handle)[0]

    batch = own_batch(world, layer)
    compiled = torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_same_bits(compiled(*batch), function(*batch))
    calls = [node for it in graphs for node in it.graph.nodes if node.op.startswith("call")]
    assert [node.target for node in calls] == [operator.mul] * 4


@on_pes(4, links=(), also=[(4, "mixed")])
def test_a_process_group_has_its_own_buffer(world):
    dist = pytest.importorskip("torch.distributed")
    pytest.importorskip("torch_jobs").start(world)
    # Its nodes are uneven.
    group = dist.new_group([0, 1, 3], backend="gloo")
    if world.my_pe == 2:
        return
    size = experts.Config().get_nvl_buffer_size_hint(768, 3) // 4
    buffer, layer = experts.Buffer(group, size, device=world.device), Layer(3)
    x, choices, weights = (it.to(world.device) for it in layer.batch(buffer.rank))
    rows, *_, handle, _ = dispatch(buffer, layer, x, choices, weights)
    copies = goes_to(layer, choices.cpu()).sum(1, keepdim=True)
    assert torch.equal(buffer.combine(rows, handle)[0].cpu(), (x.cpu().float() * copies).bfloat16())
    buffer.destroy()
    with pytest.raises(rocshmem.StateError):
        buffer.combine(rows, handle)


@on_pes(3, links=("ipc",))
def test_bad_arguments_raise_before_anything_is_sent(world):
    buffer, other, layer = buffer_of(world), new_buffer(world), Layer(3)
    x, choices, weights = batch = own_batch(world, layer)
    rows, _, foreign, *_ = dispatch_quickly(other, layer, batch, use_fp8=False)
    normal = dispatch(other, layer, *batch)[4]
    other.destroy()
    quickly = buffer.low_latency_dispatch
    bad_calls = [
        (ValueError, "9 tokens, but at most 8", lambda: quickly(x, choices, 8, 12)),
        (ValueError, "10 experts, but 3 ranks", lambda: quickly(x, choices, 9, 10)),
        (ValueError, "hidden size is 100", lambda: quickly(x[:, :100], choices, 9, 12)),
        (ValueError, "top-k is 33", lambda: quickly(x, choices.repeat(1, 11), 9, 12)),
        (ValueError, "but this call needs", lambda: quickly(x.repeat(1, 8), choices, 60_000, 3)),
        (ValueError, "needs round_scale", lambda: quickly(x, choices, 9, 12, use_ue8m0=True)),
        (ValueError, r"topk_idx has the shape \[2, 3\]", lambda: quickly(x, choices[:2], 9, 12)),
        (TypeError, "x has the dtype torch.float32", lambda: quickly(x.float(), choices, 9, 12)),
        (ValueError, "x is on meta", lambda: quickly(x.to("meta"), choices, 9, 12)),
        (ValueError, "stale", lambda: buffer.low_latency_combine(rows, choices, weights, foreign)),
        (ValueError, "stale", lambda: buffer.combine(x, normal)),
        (ValueError, "hidden size is 100", lambda: dispatch(buffer, layer, x[:, :100], *batch[1:])),
        (ValueError, "stale", lambda: experts.combine(buffer, x, foreign)),
        (ValueError, "num_experts is -1", lambda: buffer.get_dispatch_layout(choices, -1)),
        (ValueError, "num_experts is -1", lambda: quickly(x, choices, 9, -1)),
        (ValueError, "tokens_per_rank is -9", lambda: quickly(x, choices, -9, 12)),
        (TypeError, "num_nvl_bytes is 100000000.0", lambda: experts.Buffer(None, 1e8)),
        (ValueError, "needs a handle", lambda: buffer.dispatch(x)),
        (NotImplementedError, "no masks", lambda: buffer.low_latency_update_mask_buffer(1, True)),
        (NotImplementedError, "no masks", lambda: experts.Buffer(enable_shrink=True)),
    ]
    for kind, words, call in bad_calls if world.my_pe == 0 else []:
        with pytest.raises(kind, match=words):
            call()
    check_rows(world, layer, "fp8", *dispatch_quickly(buffer, layer, batch)[:2])
    dispatch(buffer, layer, *batch)


@on_pes(3, links=("ipc",), also=[(4, "mixed")])
def test_what_only_a_kernel_sees_fails_every_rank_with_the_cause(world):
    layer, is_odd = Layer(world.n_pes, "skewed", most_tokens=12), world.my_pe == world.n_pes - 1
    x, choices, weights = batch = own_batch(world, layer)
    wild = choices.masked_fill(torch.tensor(is_odd, device=world.device), 99)

    def quickly(buffer, x=x, choices=choices, most=12):
        return buffer.low_latency_dispatch(x, choices, most, layer.experts, use_fp8=False)

    def with_an_older_handle(buffer):
        rows, _, handle, *_ = [quickly(buffer), quickly(buffer)][is_odd]
        buffer.low_latency_combine(rows, choices, weights, handle)

    def with_other_choices(buffer):
        rows, _, handle, *_ = quickly(buffer)
        buffer.low_latency_combine(rows, choices.flip(1), weights, handle)

    def with_another_call(buffer):
        rows, _, handle, *_ = quickly(buffer)
        quickly(buffer) if is_odd else buffer.low_latency_combine(rows, choices, weights, handle)

    def with_narrower_answers(buffer):
        rows, *_, handle, _ = dispatch(buffer, layer, *batch)
        buffer.combine(rows[:, : 128 if is_odd else None], handle)

    for words, call in [
        ("disagree on the hidden size", with_narrower_answers),
        ("chooses expert 99, which is out of range", lambda it: quickly(it, choices=wild)),
        (
            "chooses expert 99, which is out of range",
            lambda it: dispatch(it, layer, x, wild, weights),
        ),
        ("disagree on the hidden size", lambda it: quickly(it, x[:, : 128 if is_odd else None])),
        ("disagree on the most tokens", lambda it: quickly(it, most=12 + 40 * is_odd)),
        (
            "disagree on top-k",
            lambda it: dispatch(it, layer, x, choices[:, is_odd:], weights[:, is_odd:]),
        ),
        (
            "disagree on the multiprocessors",
            lambda it: dispatch(it, layer, *batch, config=experts.Config(1 + is_odd)),
        ),
        ("tokens choose it twice", lambda it: quickly(it, choices=choices * 0)),
        ("has room for 2", lambda it: dispatch(it, layer, *batch, num_worst_tokens=2)),
        ("one is stale", with_an_older_handle),
        ("not in the handle's dispatch", with_other_choices),
        ("make different calls", with_another_call),
    ]:
        buffer = new_buffer(world)
        # Otherwise a fast rank could fail the job while a slow one still makes its buffer.
        world.barrier()
        with pytest.raises(rocshmem.JobError, match=words):
            call(buffer)
            buffer.destroy()
        with contextlib.suppress(rocshmem.JobError):
            buffer.destroy()


@on_pes(3, links=("ipc",))
def test_a_failed_call_leaves_nothing_that_passes_for_a_result(world):
    layer = Layer(3)
    batch = own_batch(world, layer)

    def leaves_nans(pause):
        buffer, out = new_buffer(world), torch.zeros_like(batch[0])
        rows, _, handle, *_ = dispatch_quickly(buffer, layer, batch, use_fp8=False)
        buffer.synchronize()
        world.barrier()
        if world.my_pe == 1:
            time.sleep(pause)
            buffer.world.abort("it has given up")
        with pytest.raises(rocshmem.JobError, match="given up"):
            buffer.low_latency_combine(rows, *batch[1:], handle, out=out)
            buffer.synchronize()
        with contextlib.suppress(rocshmem.JobError):
            buffer.destroy()
        # A call that comes after the failure is refused, and writes nothing.
        assert out.isnan().all() or not out.any()
        return world.my_pe == 1 or out.isnan().all()

    with_longer_pauses(world, leaves_nans)


def test_a_dead_rank_is_reported_within_two_seconds():
    source = """
        import os, time, torch, rocshmem, rocshmem.experts as experts
        size = experts.Buffer.get_low_latency_rdma_size_hint(1, 128, 2, 2)
        buffer = experts.Buffer(None, 0, size, low_latency_mode=True, device="cpu")
        x, choices = torch.ones(1, 128).bfloat16(), torch.tensor([[1]])
        started = time.monotonic()
        try:
            buffer.world.barrier()
            if buffer.rank == 1:
                os._exit(0)
            started = time.monotonic()
            buffer.low_latency_dispatch(x, choices, 1, 2)
        except rocshmem.JobError as error:
            print(time.monotonic() - started < 2, error)
    """

    def is_prompt():
        printed = run(source, 2).stdout
        assert "PE 1 died or left" in printed
        return printed.startswith("True")

    # A busy machine can only lengthen the time, so the best of a few runs is the library's.
    assert any(is_prompt() for _ in range(5))


def test_programs_for_deep_ep_find_it_under_that_name():
    deep_ep, utils = pytest.importorskip("deep_ep"), pytest.importorskip("deep_ep.utils")
    assert deep_ep.Buffer is experts.Buffer and deep_ep.Config(num_sms=24).num_sms == 24
    assert isinstance(deep_ep.Buffer.capture(), deep_ep.EventOverlap)
    assert utils.EventOverlap(utils.EventHandle()).event is not None


def test_the_manuals_layer_runs():
    run("\n".join(samples("experts.md")), 2)
