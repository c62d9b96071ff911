import subprocess
import sys

PROGRAM = """
import sys
import jax
settings = dict(jax.config.values)
import wring_jax as wj
wj.bias, wj.project, wj.wring, wj.theory
heavy = {"flax", "transformers", "tensorflow_datasets", "pandas", "matplotlib", "bokeh", "torch", "sympy"}
print(sorted(heavy & set(sys.modules)), [name for name in settings if jax.config.values[name] != settings[name]])
"""


def test_import_loads_nothing_heavy_and_changes_no_jax_setting():
    ran = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert ran.stdout.strip() == "[] []"
