"""What pyproject.toml cannot say: four source folders install as one package."""

from setuptools import find_packages, setup

FOLDERS = ("adapters", "bus", "supervisor", "workers")

found = find_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])
setup(packages=["pipeyard", *(f"pipeyard.{name}" for name in found)])
