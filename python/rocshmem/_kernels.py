"""Kernels in CUDA or HIP C++, which are compiled for the world's device when they are needed."""

from __future__ import annotations

import functools
import hashlib
import operator
import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from . import _cache, _native
from ._errors import KernelError
from ._parameters import Parameter, described_in
from ._stream import StreamLike

if TYPE_CHECKING:
    from ._world import World

Extents = int | Sequence[int]
_Grid = tuple[Sequence[int], Sequence[int], int]

INCLUDE_DIR = Path(__file__).parent / "include"
# Besides those that choose the compiler, these change what it makes.
_COMPILERS_OWN_VARIABLES = (
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "NVCC_PREPEND_FLAGS",
    "PATH",
)


class Kernel:
    """An `extern "C" __global__` function of a `Module`.

    Each argument is checked against its parameter. A `Context<>` takes a team. A pointer takes an
    array of that dtype on the world's device, None, or a `ctypes.c_void_p`. A number takes a Python
    or NumPy number that fits. A struct takes a buffer of its size.
    """

    def __init__(
        self, world: World, name: str, parameters: Sequence[Parameter], native: _native.Kernel
    ) -> None:
        self.name = name
        """Its name in the source."""
        self._world, self._parameters, self._native = world, parameters, native
        self._labels = [f"argument {i} of {name} ({it})" for i, it in enumerate(parameters, 1)]

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(str, self._parameters))})"

    def launch(
        self,
        blocks: Extents,
        threads: Extents,
        *arguments: object,
        shared_bytes: int = 0,
        stream: StreamLike | None = None,
    ) -> None:
        """Runs the kernel on a grid of up to three dimensions.

        With a `stream` it is only queued, and can be captured in a graph. Without, the call first
        waits for PyTorch's and CuPy's current streams, and then for the kernel.
        """
        grid, values = _grid(blocks, threads, shared_bytes), self._convert(arguments)
        self._native.launch(grid, values, self._labels, self._world._after_current(stream), False)

    def launch_collective(
        self,
        blocks: Extents,
        threads: Extents,
        *arguments: object,
        shared_bytes: int = 0,
        stream: StreamLike | None = None,
    ) -> None:
        """As `launch`, for blocks that wait for each other or for peers. Collective.

        If a PE has a bad argument, or blocks that are not all resident at once, then all PEs get an
        exception, none launches, and the job can go on.
        """
        try:
            grid, values = _grid(blocks, threads, shared_bytes), self._convert(arguments)
            stream = self._world._after_current(stream)
        except (TypeError, ValueError) as error:
            self._native.decline(str(error))
            raise
        self._native.launch(grid, values, self._labels, stream, True)

    def resident_blocks(self, threads: Extents, *, shared_bytes: int = 0) -> int:
        """The most blocks of that size that `launch_collective` accepts from this PE."""
        return self._native.resident_blocks(_grid(1, threads, shared_bytes))

    def _convert(self, arguments: Sequence[object]) -> list[object]:
        if len(arguments) != len(self._parameters):
            raise TypeError(f"{self} is given {len(arguments)} arguments")
        values = []
        for label, parameter, argument in zip(
            self._labels, self._parameters, arguments, strict=True
        ):
            try:
                values.append(parameter.convert(argument, self._world))
            except TypeError as error:
                raise TypeError(f"{label}: {error}") from None
            except (OverflowError, ValueError) as error:
                raise ValueError(f"{label}: {error}") from None
        return values


class Module:
    """The kernels of one source, from `World.compile`. They stay loaded as long as the world."""

    def __init__(self, world: World, name: str, code: bytes) -> None:
        described = described_in(code)
        sizes = [(kernel, [it.size for it in types]) for kernel, types in described.items()]
        loaded = _native.load(world._team, name, code, sizes)
        self._kernels = {
            kernel: Kernel(world, kernel, types, native)
            for (kernel, types), native in zip(described.items(), loaded, strict=True)
        }

    def __repr__(self) -> str:
        return f"rocshmem.Module({', '.join(self._kernels)})"

    def kernel(self, name: str) -> Kernel:
        """The `extern "C" __global__` function of that name."""
        if name not in self._kernels:
            others = ", ".join(self._kernels) or "none"
            raise KernelError(f'there is no extern "C" kernel {name!r}; the module has {others}')
        return self._kernels[name]


def _grid(blocks: Extents, threads: Extents, shared_bytes: int) -> _Grid:
    def word(name: str, number: int) -> int:
        if not 0 <= operator.index(number) < 1 << 32:
            raise ValueError(f"{name} has {number}, which is out of range")
        return number

    def padded(name: str, extents: Extents) -> list[int]:
        given = extents if isinstance(extents, Sequence) else [extents]
        if not 1 <= len(given) <= 3:
            raise ValueError(f"{name} has {len(given)} dimensions")
        return [*(word(name, extent) for extent in given), 1, 1][:3]

    return padded("blocks", blocks), padded("threads", threads), word("shared_bytes", shared_bytes)


def flags_for(
    include_dirs: Sequence[str | os.PathLike[str]],
    defines: Mapping[str, object],
    flags: Sequence[str],
) -> list[str]:
    """The compiler's flags for the options of `World.compile`."""
    for name, value in ("include_dirs", include_dirs), ("flags", flags):
        if isinstance(value, str | os.PathLike):
            raise TypeError(f"{name} must be a list")
    folders = [f"-I{os.path.abspath(folder)}" for folder in include_dirs]
    values = {name: int(it) if isinstance(it, bool) else it for name, it in defines.items()}
    return [*folders, *(f"-D{name}={value}" for name, value in values.items()), *flags]


def _names_a_file(text: str) -> bool:
    return "__global__" not in text and (text.endswith((".cu", ".hip")) or os.path.isfile(text))


def compiled(
    source: str | os.PathLike[str], image: tuple[str, str, str], flags: list[str]
) -> bytes:
    """The code of a source text or file, for a back end, an architecture and a variant."""
    if isinstance(source, str) and _names_a_file(source):
        raise TypeError(f"a str is source text; for a file, pass pathlib.Path({source!r})")
    file = None if isinstance(source, str) else Path(source).absolute()
    text = source if isinstance(source, str) else Path(source).read_text(errors="replace")

    def make() -> tuple[bytes, Sequence[Path]]:
        with tempfile.TemporaryDirectory(prefix="rocshmem-") as scratch:
            own = file or Path(scratch, "source.hip")
            if file is None:
                own.write_text(f'#line 1 "source"\n{text}\n', encoding="utf-8")
            code, inputs, said = _native.compile(own, image, flags, INCLUDE_DIR, Path(scratch))
        if said:
            warnings.warn("\n".join(["the kernels' compiler says:", *said]), stacklevel=5)
        return code, inputs

    names = (*_native.compiler_variables(), *_COMPILERS_OWN_VARIABLES)
    variables = [os.environ.get(name) for name in names]
    # Flags may name relative paths.
    folder = os.getcwd() if any(not flag.startswith(("-D", "-I/")) for flag in flags) else None
    own_version = [_native.VERSION, str(INCLUDE_DIR)]
    return _cache.cached([own_version, str(file), text, image, flags, folder, variables], make)


@functools.cache
def headers_digest() -> str:
    """Changes with the device library, whose headers other tools' caches do not watch."""
    headers = sorted((INCLUDE_DIR / "rocshmem").rglob("*.hpp"))
    return hashlib.sha256(b"".join(header.read_bytes() for header in headers)).hexdigest()[:16]
