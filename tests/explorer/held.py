"""`wring`, with one more method: its fit lasts until the file $GATE/open exists."""

import os
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import wring_jax as wj
from wring_jax.cli.main import run


@dataclass(frozen=True)
class Held(type(wj.methods.get("projection"))):
    """Waits until a test lets it go on."""

    fits_on_host = True

    def fit(self, evidence):
        gate = Path(os.environ["GATE"])
        (gate / f"fit-{uuid.uuid4()}").touch()
        while not (gate / "open").exists():
            time.sleep(0.05)
        return {}


if __name__ == "__main__":
    wj.methods.register("held", Held)
    run()
