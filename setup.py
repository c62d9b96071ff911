"""Builds the native top k; pyproject.toml holds the rest. Without a compiler, the package installs without it.

WRING_STRICT_BUILD=1 makes a warning or a failed build an error. WRING_SANITIZE names sanitizers to build with.
"""

import os
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup

strict = os.environ.get("WRING_STRICT_BUILD") == "1"
headers = Path(find_spec("jaxlib").origin).with_name("include")
flags = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-isystem", str(headers), "-Wall", "-Wextra"]
if strict:
    flags.append("-Werror")
if sanitizers := os.environ.get("WRING_SANITIZE"):
    # Python's own flags make a signed overflow wrap, which would hide it.
    flags += ["-O1", "-g1", "-fno-wrapv", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]

kernel = Extension(
    "wring_jax.ranking._kernel",
    sources=["wring_jax/ranking/kernel.cc"],
    language="c++",
    extra_compile_args=flags,
    extra_link_args=[f"-fsanitize={sanitizers}"] if sanitizers else [],
    optional=not strict,
)
# A library left in build/ may have been made with other flags or headers.
setup(ext_modules=[kernel], options={"build_ext": {"force": True}})
