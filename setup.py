"""Shim for tools that expect a setup.py; pyproject.toml holds the settings."""

from setuptools import setup

setup()
