import subprocess
import sys
from pathlib import Path

import wring_jax as wj


def test_the_site_builds_with_no_warning_and_describes_every_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    reference = (tmp_path / "api.html").read_text("utf-8")
    modules = (wj, wj.methods, wj.report, wj.theory, wj.words)
    names = [f"{module.__name__}.{name}" for module in modules for name in module.__all__]
    assert [name for name in names if f'id="{name}"' not in reference] == []
    assert "<blockquote>" not in reference
