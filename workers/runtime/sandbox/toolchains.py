"""What a confined program must read for the commands on its PATH to work, and where its caches go."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache

from ....bus.system.repositories import is_within
from .commands import SYSTEM, path_outside

# Beside a bin folder. The rest of such a prefix may hold tokens, as ~/.cargo/credentials.toml does.
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg")
# A prefix with one of these holds nothing but a toolchain: conda, a virtual environment, a JDK, Go.
_MARKS = ("conda-meta", "pyvenv.cfg", "jmods", "pkg/tool")
_TOKENS = (
    "etc/npmrc",
    "lib/node_modules/npm/npmrc",
    ".condarc",
    "condarc",
    "pip.conf",
    "conf/settings.xml",
    "var",
)
# Where version managers keep what their shims run: the variable that moves the folder, the folder, and its parts.
_MANAGERS = (
    ("RUSTUP_HOME", ".rustup", ("toolchains", "settings.toml")),
    ("PYENV_ROOT", ".pyenv", ("versions", "version", "libexec", "pyenv.d", "plugins", "shims")),
    ("RBENV_ROOT", ".rbenv", ("versions", "version", "libexec", "rbenv.d", "plugins", "shims")),
    ("ASDF_DATA_DIR", ".asdf", ("installs", "plugins", "lib", "shims", "../.tool-versions")),
    ("VOLTA_HOME", ".volta", ("tools", "bin")),
    ("MISE_DATA_DIR", ".local/share/mise", ("installs", "plugins", "shims")),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", (".",)),
)
# A cache that unconfined runs share could be poisoned, so each sandbox has its own.
_CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "npm_config_cache": "npm",
    "pnpm_config_store_dir": "pnpm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "YARN_CACHE_FOLDER": "yarn/cache",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "DENO_DIR": "deno",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "poetry",
    "CONDA_PKGS_DIRS": "conda",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "GOCACHE": "go-build",
    "GRADLE_USER_HOME": "gradle",
    "NUGET_PACKAGES": "nuget",
}


def caches(folder: str, env: Mapping[str, str]) -> dict[str, str]:
    variables = {variable: f"{folder}/{name}" for variable, name in _CACHES.items()}
    if shutil.which("pnpm", path=env.get("PATH")):  # older ones know only this name, of which npm warns
        variables["npm_config_store_dir"] = variables["pnpm_config_store_dir"]
    return variables | {"UV_LINK_MODE": "copy"}  # no hard link crosses from one mount to another


@cache
def of_pipeyard() -> tuple[str, ...]:
    """This Python and this package."""
    packages = (module for name, module in list(sys.modules.items()) if name.split(".")[0] == "pipeyard")
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    own = [os.path.join(root, name) for name in ("adapters", "bus", "supervisor", "workers")]
    own += [folder for module in packages if module.__name__ == "pipeyard" for folder in module.__path__]
    prefixes = [part for prefix in (sys.prefix, sys.base_prefix) for part in _of_prefix(prefix)]
    return (*own, *prefixes, sys.executable, *(entry for entry in sys.path if entry.endswith("-packages")))


def on_path(env: Mapping[str, str], programs: Sequence[str], workspace: str) -> tuple[list[str], list[str]]:
    """What to show, and what to hide in that. A link in the workspace is not followed, as anyone may have made it."""
    home = os.path.realpath(env.get("HOME", "/"))
    shown = [part for program in programs for part in _of_program(program, home)]
    hidden: list[str] = []
    for entry in path_outside(env, [workspace]).split(os.pathsep):
        with suppress(OSError):
            parts, tokens = _of_entry(entry, home, os.stat(entry).st_mtime_ns)
            shown += parts
            hidden += tokens
    for variable, usual, parts in _MANAGERS:
        if os.path.isdir(folder := env.get(variable) or os.path.join(home, usual)):
            shown += [os.path.normpath(os.path.join(folder, part)) for part in parts]
    return shown, hidden


@lru_cache(maxsize=256)
def _of_entry(entry: str, home: str, _changed: int) -> tuple[list[str], list[str]]:
    real = os.path.realpath(entry)
    if is_within(home, real) or real == "/tmp" or real in ("/usr/bin", "/usr/sbin", "/bin", "/sbin"):
        return [], []
    shown = {entry, *_around(real, home)}
    for item in os.scandir(real):
        if item.is_symlink() and os.sep in os.readlink(item.path):
            shown.update(_of_program(item.path, home))
    prefixes = {*shown, *map(os.path.dirname, shown)} - {"/", "/usr", home}
    tokens = {path for prefix in prefixes for name in _TOKENS if os.path.exists(path := f"{prefix}/{name}")}
    return sorted(filter(os.path.exists, shown)), sorted(tokens)


def _of_program(program: str, home: str) -> Iterator[str]:
    real = os.path.realpath(program)
    if os.path.isfile(real) and os.access(real, os.X_OK):
        yield program
        if not any(is_within(real, folder) for folder in SYSTEM):
            yield from _around(os.path.dirname(real), home)


def _around(folder: str, home: str) -> list[str]:
    """What the programs in this folder may load."""
    outer, packages, _ = f"{folder}/".partition("/node_modules/")
    if packages:
        return [f"{outer}/node_modules"]
    prefix, name = os.path.split(folder)
    if name not in ("bin", "sbin", "condabin") or is_within(home, prefix):
        return []
    return [f"{prefix}/lib"] if prefix == f"{home}/.local" else _of_prefix(prefix)


def _of_prefix(prefix: str) -> list[str]:
    is_whole = any(os.path.exists(f"{prefix}/{mark}") for mark in _MARKS) and not os.path.exists(
        f"{prefix}/.git"
    )
    return [prefix] if is_whole else [f"{prefix}/{part}" for part in _PARTS]
