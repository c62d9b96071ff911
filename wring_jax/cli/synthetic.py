"""`wring synthetic`."""

from wring_jax.cli.options import OutFolder, Overwrite, Seed
from wring_jax.cli.startup import start_jax


def command(out: OutFolder, seed: Seed = 0, overwrite: Overwrite = False) -> None:
    """Run the paper's 5-D study and a Monte Carlo sweep; write the figures and their data."""
    start_jax()
    from wring_jax.report.synthetic import write_studies

    for path in write_studies(out, seed=seed, overwrite=overwrite):
        print(path)
