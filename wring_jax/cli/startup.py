"""JAX settings for a command. The library itself changes none."""

import os
import re

from wring_jax.errors import InputError
from wring_jax.files import cache_folder

_LITERAL_ADDRESS = re.compile(r"(localhost|[\d.]+|\[.*\]):\d+")


def start_jax(distributed: bool = False) -> None:
    """Keep compiled code between runs, and join the other hosts if asked. Call it before any device is used."""
    # With AVX-512, XLA logs a false alarm of 4 kB for each program that it reads back (openxla/xla 44565). Real
    # errors still arrive as exceptions.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import jax

    # Otherwise transformers says that its models need PyTorch, which ours do not.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    # A tenth of the time to lower a program goes on tracebacks that only a profiler reads.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if not distributed:
        return
    # Otherwise JAX aborts this process, with no word of why, when it loses another.
    jax.config.update("jax_enable_recoverability", True)
    try:
        # Under Slurm, Open MPI or on a TPU slice, JAX finds all of these itself.
        if address := os.environ.get("WRING_COORDINATOR"):
            jax.distributed.initialize(
                address,
                int(os.environ["WRING_PROCESSES"]),
                int(os.environ["WRING_PROCESS_ID"]),
                cluster_detection_method="deactivate",
                # Given a name, JAX listens on every interface: it may resolve to one that others cannot reach.
                coordinator_bind_address=address if _LITERAL_ADDRESS.fullmatch(address) else None,
            )
        else:
            jax.distributed.initialize()
    except (KeyError, ValueError) as error:
        raise InputError(
            f"--distributed found no cluster ({error}). Start under Slurm, or set WRING_COORDINATOR (host:port), "
            "WRING_PROCESSES and WRING_PROCESS_ID on every host."
        ) from error
