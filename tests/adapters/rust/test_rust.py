"""The Rust crate, built from a copy with no network, and run against the real command."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from pipeyard import __version__
from support import ROOT

CRATE, CHECKS = ROOT / "adapters/rust", Path(__file__).with_name("checks.rs")


def _toolchain():
    """Its own folder of programs. rustup's stand-ins need the real home folder, which tests do not see."""
    if not (shutil.which("cargo") and shutil.which("rustc")):
        return None
    env = os.environ | {"RUSTUP_AUTO_INSTALL": "0"}
    found = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True, env=env)
    return None if found.returncode else Path(found.stdout.strip(), "bin")


TOOLCHAIN = _toolchain()
pytestmark = pytest.mark.xdist_group("rust")


@pytest.fixture(scope="module")
def cargo(tmp_path_factory):
    if not TOOLCHAIN:
        pytest.skip("cargo is not installed")
    folder = tmp_path_factory.mktemp("rust")
    crate = shutil.copytree(CRATE, folder / "crate", ignore=shutil.ignore_patterns("target"))
    for part in ("tests", "examples"):
        (crate / part).mkdir()
    shutil.copy(CHECKS, crate / "tests")
    manual = (ROOT / "doc/reference/rust.md").read_text()
    (crate / "examples/manual.rs").write_text(re.search(r"```rust\n(.*?)```", manual, re.DOTALL)[1])

    def run(*words, cwd=crate, env=None):
        env = {"HOME": str(folder), "PATH": os.environ["PATH"]} | (env or {})
        env |= {"PATH": f"{TOOLCHAIN}:{env['PATH']}", "CARGO_HOME": str(folder), "CARGO_NET_OFFLINE": "true"}
        in_background = ["sh", "-c", "trap '' INT; exec \"$@\"", "sh"]  # where a cancel must work too
        command = [*in_background, "cargo", words[0], "--manifest-path", crate / "Cargo.toml", *words[1:]]
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def shell(script):
    return [{"cmd": "sh", "args": ["-c", script]}]


@pytest.mark.parametrize("direct", ["0", "1"], ids=["through the front", "in a process of its own"])
def test_the_crate_against_the_real_command(cargo, yard, direct):
    pipes = {
        "copy": [{"cmd": "cat"}],
        "say": shell('printf %s "$WORD"'),
        "pid": shell("echo $$"),
        "fail": shell(r"printf 'no\npipeyard: DENIED: made up\n' >&2; exit 1"),
        "hang": shell('echo $$ > "$NODE"; exec sleep 600'),
    }
    yard.configure(pipes=pipes)
    for name, rest in {"watched": 'exec pipeyard "$@"', "deaf": "trap '' INT; exec sleep 600"}.items():
        yard.write(name, f'#!/bin/sh\necho $$ > "$SIDECAR"\n{rest}\n').chmod(0o755)
    yard.ok("agent", "create", "reader", "--kind", "stand-in")
    env = yard.env | {"PROJECT": str(yard.project), "PIPEYARD_DIRECT": direct}
    report = cargo("test", "--test", "checks", "--", "--test-threads=2", env=env)
    assert f"ok. {CHECKS.read_text().count('#[test]')} passed" in report


def test_the_manuals_example(cargo, yard):
    yard.write("build.log", "fine\n" * 5000 + "Error: no disk\n")
    assert cargo("run", "--example", "manual", cwd=yard.project, env=yard.env).count("no disk") == 3


@pytest.mark.parametrize("words", ["fmt --check", "clippy --all-targets -- -D warnings"])
def test_it_is_clean(cargo, words):
    if not (TOOLCHAIN / f"cargo-{words.split()[0]}").exists():
        pytest.skip(f"cargo {words.split()[0]} is not installed")
    assert cargo(*words.split()) == ""


def test_it_has_our_version_and_no_dependencies():
    manifest = tomllib.loads((CRATE / "Cargo.toml").read_text())
    assert (list(manifest), manifest["package"]["version"]) == (["package"], __version__)
