"""With no compiler, or a library that will not load, the portable path runs and one warning gives the remedy."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path

import jax
import pandas as pd
import pytest

import wring_jax as wj
from tests.audit.planted import planted, write
from wring_jax.ranking import native

ROOT = Path(__file__).parents[2]
SETTINGS = {"debias": "tone", "top_k": 100, "bootstraps": 8, "interval": "conservative"}
# Its calls answer XLA's first question with a version of the interface that does not exist.
REFUSED = """
#include "xla/ffi/api/c_api.h"
#define CALL(name) extern "C" XLA_FFI_Error* name(XLA_FFI_CallFrame* frame) { \\
  reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start)->metadata->api_version.major_version = 99; \\
  return nullptr; \\
}
extern "C" int wring_instruction_set() { return 0; }
"""


def install_without_a_compiler(folder, **variables):
    source = folder / "source"
    shutil.copytree(ROOT / "wring_jax", source / "wring_jax", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", folder / "site"]
    command = [sys.executable, "-m", "pip", "install", *options, source]
    return subprocess.run(command, env={"PATH": str(folder)} | variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    ran = install_without_a_compiler(folder)
    assert ran.returncode == 0, ran.stderr
    assert not list(folder.glob("site/**/*.so"))
    return folder / "site"


@pytest.fixture(scope="module")
def on_the_kernel():
    data = planted()
    result = wj.run_audit(data.images, data.queries, labels=data.labels, **SETTINGS)
    assert result.run["kernel"].startswith("native")
    return result


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "cause", "remedy"),
    [
        ("absent", "not built", "Install a C++ compiler"),
        ("broken", "ELF header", "--no-build-isolation"),
        ("refused", "version", "--no-build-isolation"),
    ],
)
def test_an_audit_without_the_kernel_warns_once_and_agrees(installed, on_the_kernel, tmp_path, library, cause, remedy):
    site = shutil.copytree(installed, tmp_path / "site")
    path = site / f"wring_jax/ranking/_kernel{sysconfig.get_config_var('EXT_SUFFIX')}"
    if library == "broken":
        path.write_bytes(b"not a library" * 100)
    elif library == "refused":
        code = REFUSED + "".join(f"CALL({name})\n" for name in native.CALLS)
        compiler = ["g++", "-shared", "-fPIC", "-I", jax.ffi.include_dir(), "-x", "c++", "-", "-o", path]
        subprocess.run(compiler, input=code, text=True, check=True)

    options = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    command = [sys.executable, "-m", "wring_jax", *write(planted(), tmp_path), *options, "--out", tmp_path / "out"]
    ran = subprocess.run(command, cwd=site, env=os.environ | {"COLUMNS": "1000"}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    run = json.loads((tmp_path / "out/run.json").read_text())
    (note,) = run["notes"]
    assert run["kernel"] == "portable" and cause in note and remedy in note and str(site) not in note
    assert (ran.stdout + ran.stderr).count(note) == 1
    figures = (result.results.select_dtypes("number") for result in (wj.load_result(tmp_path / "out"), on_the_kernel))
    pd.testing.assert_frame_equal(*figures, atol=1e-5)


@pytest.mark.slow
def test_a_strict_build_fails_without_a_compiler(tmp_path):
    ran = install_without_a_compiler(tmp_path, WRING_STRICT_BUILD="1")
    assert ran.returncode != 0 and "g++" in ran.stderr


@pytest.fixture
def unloaded():
    native.instruction_set.cache_clear()
    yield
    native.instruction_set.cache_clear()


def test_a_process_is_warned_once(unloaded, monkeypatch):
    monkeypatch.setattr(native, "find_spec", lambda name: None)
    with pytest.warns(wj.WringWarning, match="not built") as warned:
        assert [native.instruction_set(), native.instruction_set(), native.description()] == [None, None, "portable"]
    assert len(warned) == 1


def test_a_process_with_no_cpu_backend_is_not_warned(unloaded, monkeypatch):
    def devices(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "devices", devices)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with warnings.catch_warnings(action="error"):
        assert (native.instruction_set(), native.description()) == (None, "portable")
