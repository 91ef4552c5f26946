"""What pyproject.toml cannot say: four source folders install as one package, and `pipeyard` is compiled."""

import os
import shlex
import subprocess
import sys
import sysconfig
from glob import glob

from setuptools import Command, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel

FOLDERS = ("adapters", "bus", "supervisor", "workers")
LAUNCHER = "adapters/launcher"
# An installer puts the path of its Python in the first line.
PYTHON_LAUNCHER = (
    b"#!python\nfrom pipeyard.adapters.launcher.portable import main\n\nraise SystemExit(main())\n"
)


class BuildLauncher(Command):
    """Stands in for build_scripts. With no working compiler, the launcher is a Python script."""

    user_options = ()
    is_compiled = False

    def initialize_options(self):
        self.build_dir = None

    def finalize_options(self):
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self):
        return sorted(glob(f"{LAUNCHER}/*.[ch]"))

    def run(self):
        os.makedirs(self.build_dir, exist_ok=True)
        target = os.path.join(self.build_dir, "pipeyard")
        compiler = shlex.split(os.environ.get("CC") or "cc")
        flags = [
            flag for name in ("CFLAGS", "LDFLAGS", "ARCHFLAGS") for flag in shlex.split(os.getenv(name, ""))
        ]
        try:
            subprocess.run([*compiler, "-O2", *flags, "-o", target, *glob(f"{LAUNCHER}/*.c")], check=True)
            BuildLauncher.is_compiled = True
        except (OSError, subprocess.CalledProcessError) as error:
            print(
                f"warning: `pipeyard` will be a Python script, which starts more slowly: {error}",
                file=sys.stderr,
            )
            with open(target, "wb") as file:
                file.write(PYTHON_LAUNCHER)
            os.chmod(target, 0o755)


class Wheel(bdist_wheel):
    def get_tag(self):
        """A compiled launcher ties the wheel to its platform, though not to a version of Python."""
        python, abi, platform = super().get_tag()
        if BuildLauncher.is_compiled:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        return python, abi, platform


found = find_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])
setup(
    packages=["pipeyard", *(f"pipeyard.{name}" for name in found)],
    scripts=[f"{LAUNCHER}/main.c"],  # only so that the step runs
    cmdclass={"build_scripts": BuildLauncher, "bdist_wheel": Wheel},
)
