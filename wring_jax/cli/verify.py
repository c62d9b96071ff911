"""`wring verify`."""

import os

import typer

from wring_jax.cli.options import Seed
from wring_jax.cli.startup import start_jax


def command(seed: Seed = 0) -> None:
    """Check the paper's identities, and show a counterexample to each erratum. Exits with 1 if a check fails."""
    start_jax()
    from wring_jax.programs import COMPILER_OPTIONS
    from wring_jax.theory import verify

    # Each kernel is compiled for several shapes, and then runs for milliseconds.
    os.environ.setdefault(
        "XLA_FLAGS", " ".join(f"--{name}={value}".lower() for name, value in COMPILER_OPTIONS["unoptimised"].items())
    )
    findings = verify(seed)
    rows = [("Claim", "Verdict", "Evidence"), *((found.claim, found.verdict, found.evidence) for found in findings)]
    width = max(len(claim) for claim, _, _ in rows)
    for claim, verdict, evidence in rows:
        if len(verdict) <= len("Verdict"):
            print(f"{claim:{width}}  {verdict:7}  {evidence}")
        else:
            print(f"{claim:{width}}  {verdict}\n    {evidence}")
    if failed := sum(not found.as_expected for found in findings):
        print(f"\n{failed} of {len(findings)} checks failed.")
        raise typer.Exit(1)
    print(f"\nAll {len(findings)} checks came out as expected.")
