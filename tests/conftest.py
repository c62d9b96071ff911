import gc
import os
import signal
import sys
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import pytest

from wring_jax.cli.main import main

# A shell starts background jobs with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Most of the suite's time goes on compiling programs that then run for milliseconds. An empty XLA_FLAGS leaves the
# optimiser on.
_QUICK_COMPILE = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not know
    _QUICK_COMPILE.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(_QUICK_COMPILE))

# Compiled code is kept between runs, for the processes that tests start too. JAX reads these when it is imported.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).resolve().parents[1] / ".compiled_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

# Tracing makes millions of short-lived objects, and each full collection walks all that PyTorch and JAX hold.
gc.set_threshold(100_000, 20, 100)

REFERENCE = Path(os.environ.get("WRING_REFERENCE_DATA", Path(__file__).resolve().parents[2] / "shared"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and the NumPy oracle, which cannot be redistributed."""
    if not (REFERENCE / "data").is_dir():
        pytest.skip("the reference data is absent; WRING_REFERENCE_DATA can name its folder")
    return REFERENCE


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WRING_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def wring(capsys):
    """Run the command in this process: wring("audit", path, ...)."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        sys.stdout.flush()
        return Ran(stop.value.code or 0, *capsys.readouterr())

    return run
