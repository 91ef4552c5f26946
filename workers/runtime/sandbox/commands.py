"""The one function from a command to a confined command: by bubblewrap on Linux, and sandbox-runtime on macOS."""

import glob
import json
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from ....bus import errors
from ....bus.contracts.confinement import Policy
from ....bus.errors import Refused
from ....bus.system.repositories import is_within
from . import guarded

TOOL_VARIABLE = "PIPEYARD_SANDBOX_TOOL"
_WAYS_TO_GET = {
    "bwrap": "Install bubblewrap, as with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`.",
    "srt": "Install sandbox-runtime with `npm install -g @anthropic-ai/sandbox-runtime`.",
}
# A list of what is there, and not of what is hidden: sockets and other checkouts can be anywhere.
SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/sys",
    "/nix/store",
    "/gnu/store",
)
_OF_LINUX = ("/etc/resolv.conf", "/etc/localtime", "/var/lib/ca-certificates", "/run/current-system/sw")
_OF_MACOS = (
    "/System",
    "/Library",
    "/Applications",
    "/dev",
    "/var/select",
    "/var/db/timezone",
    "/var/db/dyld",
)
_NOT_SYSTEM = ("/usr/local/src", "/usr/local/var", "/opt/homebrew/var", "/etc/shadow", "/etc/ssl/private")
_HERE = os.path.dirname(__file__)
_MOST_LINKS = 40

Access = Literal["read", "write", "hidden"]


def is_the_systems(path: str) -> bool:
    """Whether every sandbox can read it."""
    file = Path(path).resolve()
    shown, hidden = (
        [Path(each).resolve() for each in group] for group in ((*SYSTEM, *_OF_MACOS), _NOT_SYSTEM)
    )
    return any(map(file.is_relative_to, shown)) and not any(map(file.is_relative_to, hidden))


def find_tool(env: Mapping[str, str], writable: Iterable[str] = ()) -> str:
    """Raises Refused, with the way to get it. What a confined program may have written is never taken for it."""
    name = env.get(TOOL_VARIABLE) or ("srt" if sys.platform == "darwin" else "bwrap")
    if name not in _WAYS_TO_GET:
        raise Refused(errors.INVALID_CONFIG, f"{TOOL_VARIABLE} must be bwrap or srt, not {name!r}.")
    if not (tool := shutil.which(name, path=path_outside(env, writable))):
        raise Refused(
            errors.START_FAILED, f"A sandbox needs `{name}`, which is not on PATH. {_WAYS_TO_GET[name]}"
        )
    return tool


def path_outside(env: Mapping[str, str], folders: Iterable[str]) -> str:
    """PATH, without the entries that lead into these folders."""
    outer = list(folders)
    entries = filter(os.path.isabs, env.get("PATH", os.defpath).split(os.pathsep))
    return os.pathsep.join(entry for entry in entries if not _leads_into(entry, outer))


def _leads_into(path: str, folders: Sequence[str]) -> bool:
    real, links = _resolved(path)
    return any(is_within(step, folder) for step in (real, *links) for folder in folders)


def can_mount(tool: str) -> bool:
    """Whether a policy's `replaced` holds."""
    return os.path.basename(tool) == "bwrap"


def confined(argv: Sequence[str], cwd: str, env: Mapping[str, str], policy: Policy) -> list[str]:
    """Raises Refused if there is no tool for it."""
    tool = policy.tool or find_tool(env, policy.write)
    rules, links = _rules(policy)
    if can_mount(tool):
        scoped = [sys.executable, "-I", "-S", f"{_HERE}/scope.py"]
        return [*scoped, tool, *_for_bubblewrap(rules, links, policy, env), "--chdir", cwd, "--", *argv]
    if not (node := shutil.which("node", path=path_outside(env, policy.write))):
        raise Refused(errors.START_FAILED, "sandbox-runtime needs `node`, which is not on PATH.")
    settings = json.dumps(_for_srt(rules, links, policy))
    return [node, f"{_HERE}/srt.mjs", os.path.realpath(tool), settings, policy.temporary, cwd, *argv]


def _rules(policy: Policy) -> tuple[dict[str, Access], dict[str, str]]:
    """By real path, outermost first; and the links by which those paths were named."""
    added = (folder for folder in glob.glob("/opt/*") if not os.path.lexists(f"{folder}/.git"))
    system = (*SYSTEM, *added, *(_OF_MACOS if sys.platform == "darwin" else _OF_LINUX))
    protected = guarded.present(policy.workspace) if policy.workspace else []
    read = (*system, *policy.read, *protected, *filter(None, [policy.sockets]))
    hidden = _existing((*_NOT_SYSTEM, *glob.glob("/etc/ssh/*_key"), *policy.hidden))
    writable = _existing(policy.write)
    rules, links = dict[str, Access](), dict[str, str]()
    wanted: dict[Access, Iterable[str]] = {"read": read, "write": policy.write}
    for access, paths in wanted.items():
        for real, passed in map(_resolved, filter(os.path.exists, paths)):
            is_in_workspace = bool(policy.workspace) and is_within(real, policy.workspace)
            # This only takes away, unless a link leads to what is hidden.
            if access == "read" and is_in_workspace:
                is_hidden = any(
                    is_within(real, path) and is_within(path, policy.workspace) for path in hidden
                )
                if not (is_hidden and (passed or real in protected)):
                    rules[real] = access
            # A link may have been put there so that the next start would open its target.
            elif not any(
                is_within(link, folder) for link in passed for folder in (*writable, *policy.checkouts)
            ):
                rules[real] = access
                links |= passed
    rules |= dict.fromkeys(hidden, "hidden")

    needed: dict[str, Access] = {}
    for path, access in sorted(rules.items()):
        outer = _around(path, needed)
        if outer and needed[outer] == "write":
            # What is mounted cannot be renamed, but the folders above it could.
            steps = os.path.relpath(path, outer).split(os.sep)
            needed |= {os.path.join(outer, *steps[:end]): "write" for end in range(1, len(steps))}
        if access != (needed[outer] if outer else "hidden") or access == "write":
            needed[path] = access
    return needed, {link: target for link, target in links.items() if not _around(link, needed)}


def _existing(paths: Iterable[str]) -> list[str]:
    return [os.path.realpath(path) for path in paths if os.path.exists(path)]


def _around(path: str, rules: Mapping[str, Access]) -> str | None:
    while path != (path := os.path.dirname(path)):
        if path in rules:
            return path
    return None


def _resolved(path: str) -> tuple[str, dict[str, str]]:
    """The real path, and each link on the way with what it says."""
    real, left, links = "/", path.split(os.sep), dict[str, str]()
    for _ in range(_MOST_LINKS):
        while left:
            step = os.path.normpath(os.path.join(real, left.pop(0)))
            if os.path.islink(step):
                links[step] = os.readlink(step)
                real, left = "/" if os.path.isabs(links[step]) else real, links[step].split(os.sep) + left
                break
            real = step
        else:
            break
    return real, links


def _for_bubblewrap(
    rules: dict[str, Access], links: dict[str, str], policy: Policy, env: Mapping[str, str]
) -> list[str]:
    # Without dropping them, root could undo the mounts.
    words = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
    words += ["--new-session", "--die-with-parent", "--dev", "/dev", "--proc", "/proc"]
    home, to_home = _resolved(env.get("HOME", "/"))
    words += ["--dir", "/tmp", "--dir", "/var/tmp", "--dir", home]
    for link, target in (links | to_home).items():
        if not _around(link, rules):
            words += ["--symlink", target, link]
    mounts = {path: (path, access) for path, access in rules.items()}
    if not _around(profile := os.path.join(home, ".profile"), rules) and profile not in links:
        mounts.setdefault(profile, (f"{_HERE}/profile.sh", "read"))
        words += ["--setenv", "SANDBOX_PATH", env.get("PATH", "")]
    for path, source in policy.replaced:
        mounts[path] = (source, "write" if source in policy.write else "read")
    for path, (source, access) in sorted(mounts.items()):
        if access != "hidden":
            words += ["--bind" if access == "write" else "--ro-bind", source, path]
        else:
            words += ["--tmpfs", path] if os.path.isdir(path) else ["--dev-bind", os.devnull, path]
    return words


def _for_srt(rules: dict[str, Access], links: dict[str, str], policy: Policy) -> dict[str, object]:
    def literal(paths: Iterable[str]) -> list[object]:
        return [{"path": path, "literal": True} for path in paths]

    def having(*accesses: Access) -> list[str]:
        return [path for path, access in rules.items() if access in accesses]

    temporary = list(filter(None, [policy.temporary]))
    kept = (path for path in having("read", "hidden") if rules.get(_around(path, rules) or "") == "write")
    return {
        # Only its proxy keeps other sockets away, so the network goes through that, with every host allowed.
        "network": {
            "allowedDomains": [],
            "deniedDomains": [],
            "allowLocalBinding": True,
            "allowUnixSockets": [*filter(None, [policy.sockets]), *temporary],
            "allowAllUnixSockets": sys.platform == "linux",  # there it hides them, and takes no list
        },
        "filesystem": {
            "denyRead": ["/", *literal(having("hidden"))],
            "allowRead": literal([*having("read", "write"), *links, *temporary]),
            "allowWrite": literal([*having("write"), *temporary]),
            "denyWrite": literal(kept),
        },
        "allowPty": True,
    }
