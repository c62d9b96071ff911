"""A process that draws an audit's figures.

Loading matplotlib and its fonts takes about a second. Here that happens on another core, while the command loads JAX.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wring_jax.audit.result import AuditResult

# It writes a result's figures into a folder, and returns warnings for the user.
Draw = Callable[["AuditResult", Path], list[str]]


def draw_here(result: "AuditResult", folder: Path) -> list[str]:
    from wring_jax.report.figures import write_figures

    return write_figures(result, folder)


@contextmanager
def drawing_process() -> Iterator[Draw]:
    """Yield a `Draw` that can be called once. The process ends with this block, or with its parent."""
    # A session of its own keeps Ctrl-C for the parent to answer.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )

    def draw(result: "AuditResult", folder: Path) -> list[str]:
        # Unpickling an AuditResult would load JAX, and the figures read few of its columns.
        results = result.results[["debiased", "method", "concept", "replicate", "abs_change"]]
        tables = SimpleNamespace(**vars(result) | {"results": results})
        answer, _ = process.communicate(pickle.dumps((tables, folder)))
        # Drawing again here raises whatever stopped the process, where the user can be told.
        return draw_here(result, folder) if process.returncode else pickle.loads(answer)

    with process:
        try:
            yield draw
        finally:
            process.kill()


def _serve() -> None:
    gc.disable()
    from wring_jax.report.figures import load_fonts, write_figures

    load_fonts()
    pickle.dump(write_figures(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # the parent is waiting, and tearing down the modules takes longer than drawing


if __name__ == "__main__":
    _serve()
