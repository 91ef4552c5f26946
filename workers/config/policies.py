"""The sandbox that any confined program has, for a session or a server, with what the configs add and take away."""

import os
from collections.abc import Mapping, Sequence

from ...bus import errors
from ...bus.contracts.confinement import Level, Policy
from ...bus.contracts.pipe_files import user_pipe_files
from ...bus.errors import Refused
from ...bus.system import paths
from ...bus.system.repositories import is_within
from ..runtime.sandbox import commands, toolchains
from . import placeholders
from .loader import Config
from .model import SandboxEntry

_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "_CA_BUNDLE", "_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT")
# These name sockets and folders that are not there.
_OF_THE_OUTSIDE = (
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK",
    "XDG_RUNTIME_DIR",
)


def wishes(config: Config, folder: str) -> SandboxEntry:
    """Of all configs, with absolute paths. Relative ones are taken from `folder`. Raises Fault."""
    merged, context = SandboxEntry(), config.context
    scope = placeholders.Scope(context, context.env, folder)
    for file in config.files:
        if not (entry := file.settings.sandbox):
            continue
        is_users = file.document.path in user_pipe_files(context)
        for key in ("read", "write", "env", "read_only", "hide"):
            words: list[str] = getattr(entry, key)
            if words and not is_users and key in ("read", "write", "env"):
                problem = (
                    f"Only your own config can widen a sandbox. Move this to {user_pipe_files(context)[0]}."
                )
            elif any(not word.strip() or "\0" in word or "*" in word for word in words):
                problem = "Expected whole names. A pattern or an empty one cannot stand here."
            else:
                named = (context.path(placeholders.shell(word.strip(), scope), folder) for word in words)
                getattr(merged, key).extend(words if key == "env" else named)
                continue
            raise Refused(errors.INVALID_CONFIG, str(file.document.problem(("sandbox", key), problem)))
    return merged


def basic(
    level: Level,
    folder: str,
    private: str,
    env: Mapping[str, str],
    programs: Sequence[str],
    wished: SandboxEntry,
) -> tuple[Policy, dict[str, str]]:
    """Also the environment, which is `env` with what leads into the folder `private`. Raises Fault."""
    home = os.path.realpath(env.get("HOME") or os.path.expanduser("~"))
    ours = [os.path.realpath(place) for place in (paths.state_dir(), paths.config_dir())]
    if is_within(home, folder) or any(is_within(folder, place) for place in ours):
        raise Refused(
            errors.INVALID_ARGUMENT,
            f"A sandbox around {folder} would hold your home folder or Pipeyard's own. Work in a project's folder.",
        )
    if os.path.realpath(folder) != folder:
        raise Refused(
            errors.INVALID_ARGUMENT, f"{folder} has become a link, which a sandbox does not follow."
        )
    tool, workspace = commands.find_tool(env, [folder]), folder if level == "workspace" else ""
    tools, tokens = toolchains.on_path(env, programs, folder)
    cache, temporary = paths.private(f"{private}/cache"), "/tmp"
    if not commands.can_mount(tool):
        temporary = paths.private(f"{private}/tmp")

    def is_open(path: str) -> bool:
        return not any(is_within(path, closed) for closed in wished.hide)

    # A project must not open a path by asking that it be read-only.
    writable = [path for path in filter(is_open, wished.write) if workspace or not is_within(path, folder)]
    kept = [path for path in wished.read_only if any(is_within(path, outer) for outer in (folder, *writable))]
    frozen = [path for path in writable if any(is_within(path, outer) for outer in wished.read_only)]
    read = [path for path in tools if not is_within(path, folder)]
    read += [value for name, value in env.items() if name.endswith(_CERTIFICATES) and os.path.isabs(value)]
    if any(is_within(folder, outer) for outer in wished.read_only):
        workspace = ""
    policy = Policy(
        read=(folder, *toolchains.of_pipeyard(), *filter(is_open, (*read, *wished.read, *kept, *frozen))),
        write=(*filter(None, [workspace]), cache, *(path for path in writable if path not in frozen)),
        hidden=(*tokens, *ours, f"/tmp/pipeyard-{os.getuid()}", *wished.hide),
        workspace=workspace,
        temporary="" if temporary == "/tmp" else temporary,
        tool=tool,
    )
    inside = {name: value for name, value in env.items() if name not in _OF_THE_OUTSIDE}
    return policy, inside | toolchains.caches(cache) | {
        "TMPDIR": temporary,
        "PIPEYARD_HOME": f"{temporary}/pipeyard",
    }
