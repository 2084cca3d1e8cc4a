"""Kernels in C++ that are compiled from Python, for the world's device."""

import ctypes
import functools
import gc
import os
import re
import shutil
import sys
import time
import weakref
from pathlib import Path

import jobs
import pytest
from jobs import on_pes

import rocshmem
from rocshmem import _kernels, _parameters

numpy = pytest.importorskip("numpy")

RING = """
using namespace rocshmem;

extern "C" __global__ void ring(Context<> ctx, int* inbox, const int* outbox, uint64_t* arrived) {
  const int right = (ctx.my_pe() + 1) % ctx.n_pes();
  put_signal<Block>(ctx, inbox, outbox, 100, arrived, 1, SignalOp::Add, right);
  wait_until<Block>(ctx, arrived, Cmp::Eq, 1);
  quiet<Block>(ctx);
}
"""
SOURCE = f"""{RING}
struct Pair {{ int first; float second; }};

extern "C" {{
__global__ void numbers(double* seen, bool b, int8_t i, unsigned u, long long l, float f, double d,
                        Pair pair, const void* any) {{
  const double all[] = {{double(b), double(i), double(u), double(l), f, d, double(pair.first),
                        pair.second, double(any != nullptr)}};
  for (int at = 0; at < 9; ++at) seen[at] = all[at];
}}

__global__ void __launch_bounds__(64) places(int* seen) {{
  extern __shared__ int staged[];
  staged[Block::rank()] = 1000 * blockIdx.y + 100 * blockIdx.x + 10 * threadIdx.z + threadIdx.x;
  __syncthreads();
  if (Block::rank() == 0) seen[blockIdx.y * gridDim.x + blockIdx.x] = staged[Block::size() - 1];
}}
}}
"""
SIGNATURES = {
    "numbers": "float64*, bool, int8, uint32, int64, float32, float64, struct of 8 bytes, const void*",
    "places": "int32*",
    "ring": "Context<>, int32*, const int32*, uint64*",
}
PAIR = numpy.array([(3, 0.5)], "i4, f4")


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@functools.cache
def module_of(world):
    return world.compile(SOURCE)


def listed(world, array):
    host = numpy.empty(array.shape, array.dtype)
    world.get(host, array, world.my_pe)
    return host.tolist()


def ring_arrays(world):
    """An inbox, an outbox with numbers from 100 times the PE's, and a signal."""
    arrays = world.zeros(100, "int32"), world.zeros(100, "int32"), world.zeros(1, "int64")
    world.put(arrays[1], numpy.arange(100, dtype="int32") + 100 * world.my_pe, world.my_pe)
    world.quiet()
    return arrays


def check_inbox(team, inbox):
    left = team.members[team.my_pe - 1]
    assert listed(team.world, inbox) == list(range(100 * left, 100 * left + 100))


@on_pes(3, links=("ipc", "tcp", "strict"))
def test_a_source_text_becomes_a_kernel_that_communicates(world):
    arrays = ring_arrays(world)
    module_of(world).kernel("ring").launch_collective(1, 64, world, *arrays)
    check_inbox(world, arrays[0])


@on_pes(3)
def test_a_kernel_takes_a_team_and_a_stream(world):
    arrays, team, stream = ring_arrays(world), world.split_strided(2, -2, 2), world.stream()
    if team:
        module_of(world).kernel("ring").launch(1, 64, team, *arrays, stream=stream)
        stream.synchronize()
        check_inbox(team, arrays[0])


@on_pes(3, links=("ipc",))
def test_numbers_become_the_parameters_types(world):
    seen, kernel = world.zeros(9, "float64"), module_of(world).kernel("numbers")
    kernel.launch(1, 1, seen, True, -128, 2**32 - 1, -(2**40), 2, 0.1, PAIR, None)
    assert listed(world, seen) == [1, -128, 2**32 - 1, -(2**40), 2, 0.1, 3, 0.5, 0]
    typed = numpy.False_, numpy.int64(5), numpy.uint8(6), numpy.int8(-7), numpy.float64(0.25)
    kernel.launch(1, 1, seen, *typed, numpy.float32(1.5), PAIR[0], ctypes.c_void_p(16))
    assert listed(world, seen) == [0, 5, 6, -7, 0.25, 1.5, 3, 0.5, 1]


@on_pes(3, links=("ipc",))
def test_a_grid_has_three_dimensions_and_shared_memory(world):
    seen, kernel = world.zeros(6, "int32"), module_of(world).kernel("places")
    kernel.launch((3, 2), (4, 1, 8), seen, shared_bytes=128)
    assert listed(world, seen) == [73, 173, 273, 1073, 1173, 1273]


@on_pes(3, links=("ipc",))
def test_a_wrong_argument_raises_and_names_its_parameter(world):
    seen, kernel = world.zeros(9, "float64"), module_of(world).kernel("numbers")
    right = [seen, True, 1, 1, 1, 1, 1, PAIR, None]
    frozen = numpy.frombuffer(bytes(72))
    for index, value, error, text in [
        (0, seen.view("float32"), TypeError, "(float64*): the array has the dtype float32"),
        (0, 4096, TypeError, "(float64*): it is given a value of the type int"),
        (0, frozen, ValueError, "(float64*): the array is read-only"),
        (0, numpy.zeros(18)[::2], ValueError, "(float64*): the array is not contiguous"),
        (1, 2, ValueError, "(bool): 2 does not fit"),
        (2, 128, ValueError, "(int8): 128 does not fit"),
        (3, -1, ValueError, "(uint32): -1 does not fit"),
        (4, 1.0, TypeError, "(int64): it is given a value of the type float"),
        (5, "1", TypeError, "(float32): it is given a value of the type str"),
        (7, b"abc", ValueError, "(struct of 8 bytes): it is given 3 bytes"),
        (8, world, TypeError, "(const void*): it is given a value of the type World"),
    ]:
        with pytest.raises(error, match=re.escape(f"argument {index + 1} of numbers {text}")):
            kernel.launch(1, 1, *right[:index], value, *right[index + 1 :])
    with pytest.raises(TypeError, match="is given 1 arguments"):
        kernel.launch(1, 1, seen)
    with pytest.raises(rocshmem.KernelError, match="does not fit a multiprocessor"):
        kernel.launch(1, 2048, *right)
    with pytest.raises(rocshmem.KernelError, match="the module has .*places"):
        module_of(world).kernel("place")
    if world.backend != "cpu":
        with pytest.raises(ValueError, match="the array is on cpu"):
            kernel.launch(1, 1, numpy.zeros(9), *right[1:])
    assert listed(world, seen) == [0] * 9


@on_pes(3, links=("ipc",))
def test_one_pes_mistake_stops_a_collective_launch_on_all(world):
    kernel, arrays = module_of(world).kernel("ring"), ring_arrays(world)
    too_many = kernel.resident_blocks(64) + 1
    for blocks, mistaken, text in [
        (1, (world, *arrays[:2]), "is given 3 arguments"),
        (1, (world, *arrays[:2], arrays[0]), "has the dtype int32"),
        (too_many, (world, *arrays), "not co-resident"),
    ]:
        own = (blocks, 64, *mistaken) if world.my_pe == 1 else (1, 64, world, *arrays)
        with pytest.raises((TypeError, rocshmem.Error), match=text):
            kernel.launch_collective(*own)
    kernel.launch_collective(1, 64, world, *arrays)
    check_inbox(world, arrays[0])


@on_pes(3, links=("ipc",))
def test_a_queued_kernel_keeps_an_ordinary_array(world):
    if world.backend == "cpu":
        outbox = numpy.arange(100, dtype="int32") + 100 * world.my_pe
    else:
        outbox = pytest.importorskip("torch").arange(100, device=world.device).int()
        outbox += 100 * world.my_pe
        outbox.cpu()
    (inbox, _, arrived), stream, watch = ring_arrays(world), world.stream(), weakref.ref(outbox)
    gate, kernel = world.zeros(1, "int64"), module_of(world).kernel("ring")
    world.wait_until(gate, "==", 1, stream=stream)
    kernel.launch(1, 64, world, inbox, outbox, arrived, stream=stream)
    del outbox
    gc.collect()
    assert watch() is not None
    world.signal(gate, 1, world.my_pe)
    stream.synchronize()
    assert watch() is None
    check_inbox(world, inbox)


@on_pes(3)
def test_cupy_compiles_a_kernel_and_passes_it_the_context(world):
    if world.backend == "cpu":
        pytest.skip("CuPy needs a GPU")
    cupy, arrays = pytest.importorskip("cupy"), ring_arrays(world)
    source = f"#include <rocshmem/device.hpp>\n{RING}"
    kernel = cupy.RawKernel(source, "ring", options=world.compiler_flags())
    kernel((1,), (64,), (world.cupy_context(), *map(cupy.from_dlpack, arrays)))
    check_inbox(world, arrays[0])


@on_pes(3, links=("ipc",))
def test_another_compiler_gets_the_headers_and_the_context(world):
    folder = Path(os.environ["XDG_CACHE_HOME"])
    source, library = folder / f"{world.my_pe}.cpp", folder / f"{world.my_pe}.so"
    source.write_text("""
        #include <rocshmem/context.hpp>
        extern "C" int place(const rocshmem::Context<>* ctx, size_t bytes) {
          return bytes == sizeof *ctx ? 10 * ctx->n_pes() + ctx->my_pe() : -1;
        }""")
    command = ["c++", "-std=c++17", "-shared", *world.compiler_flags(), source, "-o", library]
    assert jobs.start(command).returncode == 0
    data = world.context_bytes()
    assert ctypes.CDLL(library).place(data, ctypes.c_size_t(len(data))) == 30 + world.my_pe
    assert world.cupy_context().size == 1
    assert world.cupy_context().tobytes() == data


@pytest.mark.parametrize(
    ("image", "setting"),
    [(("cuda", "sm_90"), "ROCSHMEM_NVCC"), (("hip", "gfx942"), "ROCSHMEM_HIPCC")],
)
def test_a_gpus_image_describes_its_kernels_and_has_one_architecture(image, setting):
    if os.environ.get(setting, "none") == "none":
        pytest.skip(f"{setting} names no compiler")
    code = _kernels.compiled(SOURCE, (*image, "all_mapped"), [])
    described = _parameters.described_in(code)
    assert {name: ", ".join(map(str, it)) for name, it in described.items()} == SIGNATURES
    assert set(re.findall(rb"sm_\d+|gfx\d+", code)) == {image[1].encode()}


def test_the_manuals_kernel_runs():
    jobs.run(jobs.samples("python-kernels.md")[1], 2)


def test_a_missing_compiler_and_a_wrong_source_are_kernel_errors(monkeypatch, capfd):
    monkeypatch.setenv("ROCSHMEM_NVCC", "none")
    with pytest.raises(rocshmem.KernelError, match="there is no nvcc"):
        _kernels.compiled(SOURCE, ("cuda", "sm_90", "general"), [])
    with pytest.raises(rocshmem.KernelError, match=r"source:2:\d+: error: .*mistake"):
        _kernels.compiled("\n#error mistake", ("cpu", "", "general"), [])
    for name in __file__, "missing.cu":
        with pytest.raises(TypeError, match="pathlib.Path"):
            _kernels.compiled(name, ("cpu", "", "general"), [])
    assert capfd.readouterr() == ("", "")


def test_pes_share_one_compilation_until_a_header_changes(tmp_path):
    folder, log, compiler = tmp_path / "my $kernels", tmp_path / "log", tmp_path / "c++"
    folder.mkdir()
    (folder / "answer.cu").write_text("""#include "value.h"
        extern "C" __global__ void answer(int* seen) { *seen = VALUE + MORE; }""")
    (folder / "value.h").write_text("#define VALUE 1")
    compiler.write_text(f'#!/bin/sh\necho "$*" >> "$LOG"\nexec {shutil.which("c++")} "$@"')
    compiler.chmod(0o755)
    script = """
        import pathlib, sys, numpy, rocshmem
        world, folder, seen = rocshmem.init(), pathlib.Path(sys.argv[1]), numpy.zeros(1, "int32")
        for value in 1, 1, 2:
            if world.my_pe == 0:
                (folder / "value.h").write_text(f"#define VALUE {value}")
            world.barrier()
            module = world.compile(folder / "answer.cu", defines={"MORE": 40})
            module.kernel("answer").launch(1, 1, seen)
            assert seen[0] == 40 + value
            world.barrier()
    """
    ended = jobs.run(script, 3, folder, ROCSHMEM_DEVICE="cpu", CXX=str(compiler), LOG=str(log))
    assert ended.stdout == ""
    assert log.read_text().count(" -S ") == 2


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, monkeypatch):
    made = []

    def ask():
        return _kernels._cache.cached(
            "key", lambda: (made.append(1) or b"code", [Path(sys.executable)])
        )

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert (ask(), ask(), len(made)) == (b"code", b"code", 1)
    (entry,) = (file for file in tmp_path.rglob("*") if file.is_file() and not file.suffix)
    entry.write_bytes(entry.read_bytes()[:-1])
    assert (ask(), ask(), len(made)) == (b"code", b"code", 2)
    monkeypatch.setenv("XDG_CACHE_HOME", str(entry))
    assert (ask(), len(made)) == (b"code", 3)


def test_code_is_not_cached_if_a_header_changes_during_its_compilation(tmp_path):
    header = tmp_path / "header"
    header.write_text("old")

    def make():
        text = header.read_bytes()
        time.sleep(0.05)  # Files have a coarse clock.
        header.write_text("new")
        return text, [header]

    assert [_kernels._cache.cached("race", make) for _ in range(2)] == [b"old", b"new"]


def test_a_pytorch_extension_gets_the_headers_and_the_context(tmp_path):
    pytest.importorskip("torch")
    if not shutil.which("ninja"):
        pytest.skip("there is no ninja")
    script = """
        import rocshmem
        from torch.utils.cpp_extension import load_inline

        source = '''
            #include <cstring>
            #include <pybind11/pybind11.h>
            #include <rocshmem/device.hpp>

            PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
              module.def("place", [](const std::string& bytes) {
                rocshmem::Context<> ctx;
                std::memcpy(&ctx, bytes.data(), sizeof ctx);
                return 10 * ctx.n_pes() + ctx.my_pe();
              });
            }'''
        world = rocshmem.init()
        # PyTorch's own headers would take half a minute.
        flags = {"extra_cflags": list(world.compiler_flags()), "no_implicit_headers": True}
        module = load_inline("place", source, **flags)
        assert module.place(world.context_bytes()) == 10
    """
    jobs.run(script, 1, ROCSHMEM_DEVICE="cpu", TORCH_EXTENSIONS_DIR=str(tmp_path))
