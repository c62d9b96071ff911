"""Builds the native top k; pyproject.toml holds the rest. Without a compiler, the package installs without it.

WRING_STRICT_BUILD=1 makes a warning or a failed build an error.
"""

import os
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup

strict = os.environ.get("WRING_STRICT_BUILD") == "1"
headers = Path(find_spec("jaxlib").origin).with_name("include")
flags = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-isystem", str(headers), "-Wall", "-Wextra"]

kernel = Extension(
    "wring_jax.ranking._kernel",
    sources=["wring_jax/ranking/kernel.cc"],
    depends=["wring_jax/ranking/kernel.h"],
    language="c++",
    extra_compile_args=[*flags, "-Werror"] if strict else flags,
    optional=not strict,
)
setup(ext_modules=[kernel])
