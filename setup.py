"""pyproject.toml holds the settings. The package is pure Python."""

from setuptools import setup

setup()
