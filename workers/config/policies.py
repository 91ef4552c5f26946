"""The sandbox that any confined program has, for a session or a server, with what the configs add and take away."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from ...bus import errors
from ...bus.codec import as_list, as_object
from ...bus.context import Context
from ...bus.contracts.confinement import Level, Policy
from ...bus.contracts.pipe_files import user_pipe_files
from ...bus.errors import Refused
from ...bus.system import paths
from ...bus.system.repositories import is_within
from ..runtime.sandbox import commands, toolchains
from . import placeholders
from .document import Problem, is_comment, refusal
from .loader import Config
from .model import SandboxEntry
from .pipefile import PipeFile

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


def problems_in(file: PipeFile, context: Context) -> Iterator[Problem]:
    """A misspelt key counts, since to pass it over could leave something open."""
    document, own = file.document, user_pipe_files(context)
    for key, value in as_object(as_object(document.value).get("sandbox")).items():
        words = [word for word in as_list(value) if isinstance(word, str)]
        if key not in SandboxEntry.__struct_fields__ and not is_comment(key):
            yield document.problem(
                ("sandbox", key), f"Expected one of {', '.join(SandboxEntry.__struct_fields__)}."
            )
        elif words and key in ("read", "write", "env") and document.path not in own:
            yield document.problem(
                ("sandbox", key), f"Only your own config can widen a sandbox. Move this to {own[0]}."
            )
        elif any(not word.strip() or re.search(r"[\0*]", word) for word in words):
            yield document.problem(("sandbox", key), "Expected whole names, and no pattern or empty one.")


def wishes(config: Config, folder: str) -> SandboxEntry:
    """Of all configs, with absolute paths. Relative ones are taken from `folder`. Raises Fault."""
    merged, context = SandboxEntry(), config.context
    scope = placeholders.Scope(context, context.env, folder)
    for file in config.files:
        if problems := list(problems_in(file, context)):
            raise refusal(problems)
        if entry := file.settings.sandbox:
            merged.env += map(str.strip, entry.env)
            for key in ("read", "write", "read_only", "hide"):
                named = (placeholders.shell(word.strip(), scope) for word in getattr(entry, key))
                getattr(merged, key).extend(context.path(word, folder) for word in named)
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
    if is_within(home, folder) or (
        any(is_within(folder, place) for place in ours) and not is_within(folder, private)
    ):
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
        checkouts=(folder,),
        workspace=workspace,
        temporary="" if temporary == "/tmp" else temporary,
        tool=tool,
    )
    inside = {name: value for name, value in env.items() if name not in _OF_THE_OUTSIDE}
    return policy, inside | toolchains.caches(cache, env) | {
        paths.SOCKET_VARIABLE: paths.MOUNTED_SOCKET,  # even where there is none, so no supervisor is started
        "TMPDIR": temporary,
        "PIPEYARD_HOME": f"{temporary}/pipeyard",
    }
