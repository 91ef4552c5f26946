"""The owner file: where sessions live, and what one principal may do with them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from ...bus import errors
from ...bus.errors import Fault, Refused
from ...bus.operation import Verb
from ...bus.system.files import read_text
from .document import Document
from .grants import PERMISSIONS, Grants, Rule

_T = TypeVar("_T")
_Name = Annotated[str, Meta(min_length=1)]
_Flag = bool | UnsetType | None
_INVALID = errors.INVALID_OWNER_CONFIG
# With one of these, Pi would leave RPC mode or write to a session other than the granted one.
_RESERVED_ARGS = frozenset(
    {"--mode", "--print", "-p", "--session", "--no-session", "--continue", "-c", "--resume", "-r", "--fork"}
)


class _Strict(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """Unknown keys are errors: a misspelt denial must not pass for no rule at all."""


class Folder(_Strict, frozen=True):
    id: _Name
    path: str


class PiRuntime(_Strict, frozen=True):
    tools: tuple[_Name, ...] | None = None  # None keeps Pi's own choice; empty means no tools.
    inherit_env: tuple[_Name, ...] | bool | None = None
    agent_dir: str | None = None


class Http(_Strict, frozen=True):
    port: Annotated[int, Meta(ge=0, le=65535)]
    token_file: str


class _Grant(_Strict, frozen=True, rename=None):
    folder: str | None = None
    session_id: Annotated[str, Meta(pattern=r"^[ap]s_[0-9a-f]{32}\Z")] | None = None
    read: _Flag = UNSET
    send: _Flag = UNSET
    command: _Flag = UNSET
    bash: _Flag = UNSET
    delete: _Flag = UNSET
    new_session: _Flag = UNSET


class _Document(_Strict, frozen=True):
    principal: _Name
    state_dir: str
    session_roots: Annotated[tuple[str, ...], Meta(min_length=1)]
    # Sections typed Any have error codes of their own, and are converted separately.
    folders: tuple[Any, ...]
    grants: tuple[_Grant, ...] = ()
    attachment_dir: str | None = None
    attachment_exit_timeout_ms: Annotated[int, Meta(ge=50, le=30000)] | None = None
    pi_runtime: Any = None
    pi_args: tuple[str, ...] = ()
    http: Any = None


class Settings(Struct, frozen=True):
    """All of an owner but its grants, with every path resolved."""

    principal: str
    session_roots: tuple[str, ...]
    folders: tuple[Folder, ...] = ()
    state_dir: str | None = None
    attachment_dir: str | None = None
    attachment_exit_timeout_ms: int | None = None
    pi_runtime: PiRuntime | None = None
    pi_args: tuple[str, ...] = ()
    http: Http | None = None
    any_folder: bool = False  # `create` also takes a path as its folder ID.
    flat_root: bool = False  # New files go in the root itself, not in a folder per project.


@dataclass(frozen=True)
class Principal:
    settings: Settings
    grants: Grants


def machine_owner(env: Mapping[str, str], cwd: str = "/") -> Principal:
    """Everything allowed, on the folder where Pi would keep sessions given the caller's `env` and `cwd`."""

    def locate(path: str) -> str:
        if path == "~" or path.startswith("~/"):
            if not env.get("HOME"):
                raise Fault(_INVALID, "Pi's session folder is unknown; set HOME or PI_CODING_AGENT_DIR.")
            path = env["HOME"] + path[1:]
        return os.path.realpath(os.path.join(cwd, path))

    flat = env.get("PI_CODING_AGENT_SESSION_DIR")
    root = locate(flat or os.path.join(env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent", "sessions"))
    settings = Settings("local", (root,), any_folder=True, flat_root=bool(flat))
    return Principal(settings, Grants(default=True))


def require_no_pi_limits(owner: Principal) -> None:
    if owner.settings.pi_runtime or owner.settings.pi_args:
        message = (
            "The owner file limits Pi with piRuntime or piArgs, which no other kind of agent would obey."
        )
        raise Refused(errors.DENIED, f"{message} Use the kind pi.")


class OwnerFile:
    """An owner file as one front end sees it: settings fixed at the start, grants always fresh."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._pinned: dict[str, str] = {}
        self._last: tuple[str, _Document] | None = None  # the text, and what it said
        self._first = self._read()
        self.settings = self._settings(self._first)
        self._grants(self._first)

    def current(self) -> Principal:
        """Call before each request. Raises while the file is invalid, and never falls back on old grants."""
        document = self._read()
        same = msgspec.structs.replace(document, grants=self._first.grants) == self._first
        if not same and self._settings(document) != self.settings:
            raise Fault(
                errors.CONFIG_RESTART_REQUIRED,
                f"{self.path} changed outside `grants`; undo that, or restart the server that uses it.",
            )
        return Principal(self.settings, self._grants(document))

    def _read(self) -> _Document:
        try:
            text = read_text(self.path)
            if self._last and self._last[0] == text:
                return self._last[1]
            source = Document(self.path, text)
        except Fault as fault:
            raise Fault(_INVALID, fault.message) from None
        except OSError as error:
            raise self._fault(_INVALID, f"it cannot be read ({error.strerror})") from None
        for keys in source.repeated_keys[:1]:  # the last would win, and drop a denial unseen
            raise Fault(_INVALID, str(source.problem(keys, "This key stands twice. Merge the two.")))
        document = self._convert(source.value, _Document, _INVALID, "$")
        self._last = text, document
        return document

    def _settings(self, document: _Document) -> Settings:
        state_dir = self._resolve(document.state_dir, _INVALID, "stateDir")
        roots = tuple(self._resolve(root, _INVALID, "sessionRoots") for root in document.session_roots)
        for one, other in combinations((state_dir, *roots), 2):
            if os.path.commonpath((one, other)) in (one, other):
                problem = f"{one} and {other} overlap, but stateDir and each session root must lie apart"
                raise self._fault(errors.OVERLAPPING_STORAGE, problem)
        for argument in document.pi_args:
            if argument.partition("=")[0] in _RESERVED_ARGS:
                raise self._fault(_INVALID, f"piArgs may not hold {argument}, which picks a mode or session")
        attachments = document.attachment_dir or os.path.join(state_dir, "ipc")
        return Settings(
            principal=document.principal,
            session_roots=roots,
            folders=self._folders(document.folders),
            state_dir=state_dir,
            attachment_dir=self._resolve(attachments, _INVALID, "attachmentDir"),
            attachment_exit_timeout_ms=document.attachment_exit_timeout_ms,
            pi_runtime=None if document.pi_runtime is None else self._runtime(document.pi_runtime),
            pi_args=document.pi_args,
            http=None if document.http is None else self._http(document.http),
        )

    def _folders(self, data: Any) -> tuple[Folder, ...]:
        code = errors.INVALID_PROJECT_FOLDER
        folders: dict[str, Folder] = {}
        for folder in self._convert(data, tuple[Folder, ...], code, "$.folders"):
            path = self._resolve(folder.path, code, f"the path of folder {folder.id!r}")
            if folder.id in folders:
                raise self._fault(code, f"two folders have the id {folder.id!r}")
            if not os.path.isdir(path):
                raise self._fault(code, f"folder {folder.id!r} names {folder.path}, which is no directory")
            folders[folder.id] = Folder(folder.id, path)
        return tuple(folders.values())

    def _runtime(self, data: Any) -> PiRuntime:
        code = errors.INVALID_PI_RUNTIME
        runtime = self._convert(data, PiRuntime, code, "$.piRuntime")
        if runtime.agent_dir is None:
            return runtime
        agent_dir = self._resolve(runtime.agent_dir, code, "piRuntime.agentDir")
        return msgspec.structs.replace(runtime, agent_dir=agent_dir)

    def _http(self, data: Any) -> Http:
        code = errors.INVALID_HTTP_CONFIG
        http = self._convert(data, Http, code, "$.http")
        return Http(http.port, self._resolve(http.token_file, code, "http.tokenFile"))

    def _grants(self, document: _Document) -> Grants:
        rules: list[Rule] = []
        moved_denials: list[Rule] = []
        for position, grant in enumerate(document.grants):
            where = f"grants[{position}]"
            values: dict[Verb, bool | None] = {
                name: value for name in PERMISSIONS if (value := getattr(grant, name)) is not UNSET
            }
            if grant.session_id is not None and grant.folder is None:
                if "new_session" in values:
                    raise self._fault(_INVALID, f"{where} sets new_session, which is for folders only")
                rules.append(Rule(grant.session_id, values))
            elif grant.folder is not None and grant.session_id is None:
                # A rule stays where it first led. Otherwise swapping a granted folder
                # for a link to / would grant the whole machine on the next request.
                place = self._resolve(grant.folder, _INVALID, f"{where}.folder")
                if "*" in place and not os.path.exists(place):
                    problem = (
                        f"{where}.folder is no pattern: name one folder, and the rule covers all below it"
                    )
                    raise self._fault(_INVALID, problem)
                pinned = self._pinned.setdefault(grant.folder, place)
                rules.append(Rule(pinned, values))
                if place != pinned:
                    moved_denials.append(Rule(place, {k: v for k, v in values.items() if v is False}))
            else:
                raise self._fault(_INVALID, f"{where} needs exactly one of folder and session_id")
        return Grants(rules + moved_denials)

    def _convert(self, data: Any, kind: type[_T], code: str, where: str) -> _T:
        try:
            return msgspec.convert(data, kind)
        except msgspec.ValidationError as error:
            problem, _, rest = str(error).partition(" - at `$")
            raise self._fault(code, f"{problem} at {where}{rest.rstrip('`')}") from None
        except UnicodeError:
            raise self._fault(code, f"{where} holds text that is not valid Unicode") from None

    def _resolve(self, path: str, code: str, what: str) -> str:
        try:
            if os.path.isabs(path):
                return os.path.realpath(path)
        except (OSError, ValueError):
            pass
        raise self._fault(code, f"{what} must be an absolute path, not {path!r}")

    def _fault(self, code: str, problem: str) -> Fault:
        return Fault(code, f"{self.path}: {problem}; correct the owner file.")
