"""How soon a notebook answers: first audits of the demo data, and those that follow with one setting changed.

    python -m benchmarks.first [--rounds 3]

Each case is a new process with no compilation cache, timed in processor seconds. The unit is the first call of
`benchmarks/unit.py`. Importing the library and loading the demo are not timed.
"""

import argparse
import json
import os
import time
import warnings
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.galleries import run_module
from benchmarks.ratios import show

DEFAULT = {"debias": "background"}
TUNED = DEFAULT | {"watch": "shape", "methods": ["projection", "wring", "tuned"], "bootstraps": 20}
WATCHED = [f"concept {number}" for number in range(8)]
# The audits of each process, in order: a title, the options, and the target in units.
CASES: dict[str, list[tuple[str, dict[str, Any], float | None]]] = {
    "default": [
        ("The first default audit", DEFAULT, 2.5),
        ("Then it with k = 31", DEFAULT | {"top_k": 31}, 0.4),
        ("Then it with another seed", DEFAULT | {"seed": 1}, 0.4),
    ],
    "tuned": [
        ("A first audit with tuned", TUNED, 6),
        ("Then k = 31", TUNED | {"top_k": 31}, 0.4),
        ("Then 30 replicates", TUNED | {"bootstraps": 30}, 0.4),
        ("Then a strength of 0.5", TUNED | {"strength": 0.5}, 0.4),
        ("Then another seed", TUNED | {"seed": 1}, 0.4),
        ("Then k = 100, which needs longer lists", TUNED | {"top_k": 100}, None),
    ],
    "watched": [(title, TUNED | {"watch": WATCHED}, None) for title in ("8 watched concepts", "The same again")],
}


def run_case(case: str) -> None:
    """Print each audit's processor seconds, and how many programs it compiled."""
    import jax
    import numpy as np

    from wring_jax import Store, WringWarning, load_demo, run_audit

    warnings.simplefilter("ignore", WringWarning)
    (gallery, queries), compiled = load_demo(), []
    if case == "watched":  # each has its own number of groups, and so of shapes
        generator = np.random.default_rng(0)
        more = {name: generator.integers(size, size=len(gallery)).astype(str) for size, name in enumerate(WATCHED, 2)}
        gallery = Store(gallery.ids, gallery.embeddings, gallery.labels.assign(**more))

    def note(event: str, seconds: float, **details: Any) -> None:
        compiled.append(event == "/jax/core/compile/backend_compile_duration")

    jax.monitoring.register_event_duration_secs_listener(note)
    for _, options, _ in CASES[case]:
        compiled.clear()
        start = time.process_time()
        run_audit(gallery, queries, **options).summary  # noqa: B018  It is made when it is read.
        print(json.dumps([time.process_time() - start, sum(compiled)]))


def one_round() -> dict[str, tuple[float, float, int]]:
    """For each audit: its seconds, the unit's, and its programs."""
    unit, costs = float(run_module("benchmarks.unit").output), {}
    for case, audits in CASES.items():
        lines = [json.loads(line) for line in run_module("benchmarks.first", "--case", case).output.splitlines()]
        if not lines[0][1]:
            raise RuntimeError("A first audit seems to compile nothing. JAX may have renamed the event for that.")
        costs |= {audit[0]: (seconds, unit, programs) for audit, (seconds, programs) in zip(audits, lines, strict=True)}
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--case", choices=CASES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        return run_case(arguments.case)
    with TemporaryDirectory() as cache:
        os.environ.update(JAX_ENABLE_COMPILATION_CACHE="false", WRING_CACHE=cache)
        rounds = [one_round() for _ in range(arguments.rounds)]

    for title, _, most in CASES["default"] + CASES["tuned"]:
        seconds, units, programs = zip(*(each[title] for each in rounds), strict=True)
        ratio = median(own / unit for own, unit in zip(seconds, units, strict=True))
        detail = f"{median(seconds):.2f} processor seconds against {median(units):.2f}; {max(programs)} programs"
        show(f"{title}, in units", ratio, detail, at_most=most)
    first, again = (max(each[title][2] for each in rounds) for title, _, _ in CASES["watched"])
    show("The same audit again, with 8 watched concepts: programs", again, f"the first compiled {first}", at_most=0)


if __name__ == "__main__":
    main()
