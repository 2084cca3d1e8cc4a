"""Runs tests on several PEs.

Starting a job takes longer than most tests, so the `on_pes` functions of one file share one for
each count and link. As a script, this file is a PE of that job.
"""

import functools
import gc
import importlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

import rocshmem

# The launcher's options, and the PEs' settings.
LINKS = {
    "ipc": ([], {}),
    "tcp": ([], {"ROCSHMEM_NET": "tcp", "ROCSHMEM_DISABLE_IPC": "1"}),
    "mixed": (["--nodes", "2"], {"ROCSHMEM_NET": "tcp"}),
    "strict": ([], {"ROCSHMEM_CHECK": "1"}),
}
# Seconds for one wait, and for a job.
WAIT_LIMIT = int(os.environ.get("ROCSHMEM_TEST_TIMEOUT", "60"))
JOB_LIMIT = 10 * WAIT_LIMIT

# The functions by module, count and link.
_cases = {}


def environment(**settings):
    """The variables for a PE, which can import the test files."""
    path = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    defaults = {
        "ROCSHMEM_TIMEOUT": str(WAIT_LIMIT),
        # Some tests expect an empty standard error, however slow the machine is.
        "ROCSHMEM_STALL_REPORT": str(WAIT_LIMIT),
        "OMP_NUM_THREADS": "1",
        # In python/, `-m rocshmem` would find the sources, which lack the native module.
        "PYTHONSAFEPATH": "1",
    }
    return {**defaults, **os.environ, "PYTHONPATH": os.pathsep.join(path), **settings}


def launcher(n_pes, link="ipc"):
    return [sys.executable, "-m", "rocshmem", "run", "-n", str(n_pes), *LINKS[link][0]]


def start(command, **settings):
    """Runs a command to its end, and gives the `CompletedProcess`."""
    return subprocess.run(
        command,
        env=environment(**settings),
        capture_output=True,
        text=True,
        timeout=JOB_LIMIT,
        check=False,
    )


def run(source, n_pes, *arguments, link="ipc", status=0, **settings):
    """Runs a script, which is a `Path` or its text, as a job that must end with `status`."""
    with tempfile.TemporaryDirectory() as folder:
        script = source if isinstance(source, Path) else Path(folder, "script.py")
        if script is not source:
            script.write_text(textwrap.dedent(source))
        command = [*launcher(n_pes, link), sys.executable, script, *arguments]
        ended = start(command, **{**LINKS[link][1], **settings})
    assert ended.returncode == status, ended.stdout + ended.stderr
    return ended


def samples(page):
    """The Python code on a page of the manual."""
    manual = Path(__file__).parents[2] / "docs"
    if not manual.is_dir():
        pytest.skip("the manual is only in a checkout")
    text = (manual / page).read_text()
    return [block.partition("```")[0] for block in text.split("```python\n")[1:]]


def on_pes(*counts, links=("ipc", "tcp"), also=()):
    """Makes a test of a function that takes the world, for each count and link, and `also` such pairs."""

    def make_test(function):
        jobs = [(function.__module__, *pair) for pair in [*itertools.product(counts, links), *also]]
        for job in jobs:
            _cases.setdefault(job, []).append(function)

        @pytest.mark.parametrize("job", jobs, ids=lambda job: f"{job[1]}-{job[2]}")
        def test(job, request):
            selected = tuple(
                item.originalname
                for item in request.session.items
                if getattr(item, "callspec", None) and item.callspec.params.get("job") == job
            )
            verdict, text = _outcomes(job, selected)[function.__name__]
            if verdict == "skipped":
                pytest.skip(text)
            if verdict != "passed":
                pytest.fail(text, pytrace=False)

        return test

    return make_test


@functools.cache
def _outcomes(job, names):
    """Each case's verdict and text. A failure ends its job, and the later cases get another."""
    _, n_pes, link = job
    outcomes = {}
    while left := [name for name in names if name not in outcomes]:
        with tempfile.TemporaryDirectory() as folder:
            pe = [sys.executable, __file__, folder, json.dumps(job), *left]
            ended = start(launcher(n_pes, link) + pe, **LINKS[link][1])
            reports = [json.loads(file.read_text()) for file in Path(folder).iterdir()]
        for name in left:
            own = [report[name] for report in reports if name in report]
            is_last = name == left[-1]
            if len(own) < n_pes or is_last and ended.returncode != 0:
                outcomes[name] = "failed", ended.stdout + ended.stderr
                break
            outcomes[name] = max(own)
    return outcomes


def _be_a_pe(folder, job, *names):
    job = tuple(json.loads(job))
    # Each full collection would scan all of PyTorch's modules, and some tests ask for many.
    gc.disable()
    importlib.import_module(job[0])
    gc.freeze()
    gc.enable()
    # The test file has registered its cases with this file's other instance.
    cases = {case.__name__: case for case in importlib.import_module("jobs")._cases[job]}
    world, report = rocshmem.init(), {}
    for name in names:
        try:
            cases[name](world)
            outcome = "passed", ""
        except pytest.skip.Exception as reason:
            outcome = "skipped", str(reason)
        report[name] = outcome
        Path(folder, str(world.my_pe)).write_text(json.dumps(report))
        world.barrier()
    world.finalize()


if __name__ == "__main__":
    _be_a_pe(*sys.argv[1:])
