"""Turns a server's entry into a route: what exactly to run for this caller, and who shares it."""

import hashlib
import os
import re
import sys
from urllib.parse import parse_qsl, urlsplit

from msgspec import structs

from ...bus import codec
from ...bus.codec import as_object, is_list, is_object
from ...bus.contracts.mcp import UPSTREAM_VARIABLE
from ...bus.contracts.pipe_files import project_pipe_files
from ...bus.contracts.servers import CLIENT_VARIABLE, Server
from ...bus.errors import INVALID_CONFIG, Fault, unless
from ...bus.system import paths, repositories
from ...bus.system.launch import UMASK, USUAL_UMASK, umask_of
from ...bus.system.repositories import in_project
from ...bus.system.text import one_line, printable
from ...bus.wire import Route
from ..runtime import child
from ..runtime.secrets import SHORTEST, flags_in, secrets_among
from . import entry_marks, policies, stateful
from .choices import ServerChoice
from .discovery import stores
from .discovery.reading import Off, lookup
from .discovery.search import Declared
from .document import Problem, read_env_file
from .launch import Launch
from .loader import Config
from .logins import Login
from .model import ServerEntry, word_of, words_of
from .placeholders import Scope

BASE_ENV = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TMPDIR|TZ|LANG|LANGUAGE|LC_\w+|XDG_\w+|PIPEYARD_HOME"
    r"|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
    r"|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS"
)
# These differ from one shell to the next, and would keep equal callers from sharing.
_INCIDENTAL = ("_", "PWD", "OLDPWD", "SHLVL", "PIPEYARD_TAG", "PIPEYARD_AS", "PIPEYARD_LIMITS")
_PROBE_SECONDS = 3 if sys.platform == "linux" else 10  # elsewhere a slow start cannot be told from silence
_TOKEN_LENGTH = 16  # a value this long is taken for a secret, whatever its name


def digest(*parts: object) -> str:
    return hashlib.sha256(codec.dumps(parts)).hexdigest()[:24]


def find(config: Config, name: str, env: dict[str, str] | None = None) -> Server:
    return resolve(config, config.server(name), [], env)


def resolve_all(config: Config) -> dict[str, Server]:
    return {name: resolve(config, declared, []) for name, declared in config.servers.items()}


def entry_of(declared: Declared, problems: list[Problem]) -> ServerEntry | None:
    ours = declared.reading.ours if is_object(declared.raw) else declared.raw
    return declared.document.build(ServerEntry, ours, declared.keys, problems)


def resolve(
    config: Config, declared: Declared, problems: list[Problem], env: dict[str, str] | None = None
) -> Server:
    """Never raises: a bad entry gives a server with a problem instead of a route."""
    server = Server(declared.name, declared.source.path)
    choice = config.choices.of(server.origin, server.name)
    before = len(problems)
    entry = entry_of(declared, problems)
    _switch(server, declared, entry, choice)
    if entry:
        _describe(server, entry, choice)
        resolver = _Resolver(config, declared, entry, choice, env or config.env)
        try:
            resolver.complete(server)
        except Fault as fault:
            problems.append(declared.document.problem((*declared.keys, *resolver.at), fault.message))
    server.problem = " ".join(str(problem) for problem in problems[before:] if problem.fatal) or None
    return server


def _switch(server: Server, declared: Declared, entry: ServerEntry | None, choice: ServerChoice) -> None:
    """`servers enable` overrides the reasons that stood when it was typed, and never an administrator's."""
    reasons = list(declared.reading.off)
    if entry and not entry.enabled:
        reasons.append(Off(f"enabled in {server.origin} switches it off."))
    if choice.enabled:
        reasons = [off for off in reasons if off.locked or (off.mark and off.mark not in choice.despite)]
    elif choice.enabled is False:
        reasons.append(Off("`pipeyard servers disable` switched it off."))
    reasons.sort(key=lambda off: not off.locked)
    if reasons:
        server.enabled, server.reason, server.locked = False, reasons[0].reason, reasons[0].locked
    allowed = [tool for tool, enabled in choice.tools.items() if enabled]
    server.bans = [
        ban
        if ban.locked
        else structs.replace(ban, unless=ban.unless + [ban.prefix + tool for tool in allowed])
        for ban in declared.reading.bans
    ]


def _describe(server: Server, entry: ServerEntry, choice: ServerChoice) -> None:
    server.description, server.distill = entry.description, entry.distill
    server.exposure, server.only_tools = entry.exposure, entry.only_tools
    server.tool_exposure |= entry.tool_exposure
    server.tool_exposure |= {
        name: tool.exposure if tool.enabled else "hidden" for name, tool in entry.tools.items()
    }
    for tool, enabled in choice.tools.items():
        if not enabled:
            server.tool_exposure[tool] = "hidden"
        elif server.exposure_of(tool) == "hidden":
            server.tool_exposure[tool] = "direct" if entry.exposure == "direct" else "deferred"


def commands_in(declared: Declared) -> list[str]:
    """The values that Pi would run as commands."""
    entry = as_object(declared.raw) if declared.dialect.runs_commands else {}
    values = [*as_object(entry.get("env")).values(), *as_object(entry.get("headers")).values()]
    return [value for value in values if isinstance(value, str) and value.startswith("!")]


def milliseconds(env: dict[str, str], variable: str, default: float) -> float:
    """A variable that holds milliseconds, in seconds."""
    text = env.get(variable, "").strip()
    if text and not (re.fullmatch(r"\d{1,11}(\.\d+)?", text) and float(text) > 0):
        raise Fault(INVALID_CONFIG, f"{variable} must be a number of milliseconds above 0, not {text!r}.")
    return float(text) / 1000 if text else float(default)


class _Resolver:
    def __init__(
        self,
        config: Config,
        declared: Declared,
        entry: ServerEntry,
        choice: ServerChoice,
        env: dict[str, str],
    ) -> None:
        self._config, self._declared, self._entry, self._choice = config, declared, entry, choice
        source = declared.source
        self._project = source.folder or source.project or config.project
        fallbacks = {k: v for k, v in declared.reading.fallbacks.items() if k not in config.context.env}
        self._env = env | fallbacks
        self._commands = commands_in(declared)
        self._is_remote = entry.type != "stdio" and (bool(entry.url) or entry.type is not None)
        # An entry that was written for this project was trusted with it, or is the user's word on it.
        self._stays_out = config.is_foreign and not (self._is_remote or source.folder or source.project)
        self._workplace = self._project
        if self._stays_out:
            self._workplace, self._env = config.workplace(self._project, self._env)
        known = self._env | declared.reading.variables
        self._scope = Scope(config.context, known, self._project, os.path.dirname(source.path))
        self.at: tuple[str, ...] = ()  # the key being read, for error messages

    def _expand(self, text: str, *at: str) -> str:
        self.at = at
        if "\0" in text:
            raise Fault(INVALID_CONFIG, "A NUL character cannot stand here.")
        filled = text if text in self._commands else self._declared.dialect.expand(text, self._scope)
        # As by ${workspaceFolder}. A path that the user wrote out is theirs, wherever it leads.
        if filled != text and re.search(rf"{re.escape(self._project)}(?![\w.-])", filled):
            self._require_trust(text)
        return filled

    def _path(self, text: str, key: str) -> str:
        if not (path := self._expand(text, key)).startswith(("/", "~")):
            self._require_trust(text)
        return self._config.context.path(path, self._project)

    def _require_trust(self, word: str) -> None:
        """For a word that leads into the project. Nothing tells whether its program would read that or run it."""
        if self._stays_out:
            fix = "Run `pipeyard trust` there to allow that."
            raise Fault(INVALID_CONFIG, f"{word!r} leads into {self._project}, which is not trusted. {fix}")

    def complete(self, server: Server) -> None:
        entry, env, context = self._entry, self._env, self._config.context
        if problem := self._declared.reading.problem:
            raise Fault(INVALID_CONFIG, problem)
        if not set(map(digest, self._commands)) <= set(self._choice.commands):
            fix = f"`pipeyard servers allow-commands {server.name}` lets it run."
            raise Fault(INVALID_CONFIG, f"It gets a value by running a command. {fix}")
        remote = self._is_remote
        configured = self._configured_env(remote)
        inherited = {
            k: v for k, v in env.items() if BASE_ENV.fullmatch(k) and k not in entry.env
        } | configured
        if (
            (variable := self._declared.dialect.project_variable)
            and not entry.cwd
            and entry.share != "global"
        ):
            inherited.setdefault(variable, self._workplace)  # where it runs, so all who share it agree
        # 002 and 022 are both usual, and must not cost a second instance.
        umask = USUAL_UMASK | (0 if remote else umask_of(context.env))
        launch = Launch(
            catalog_key="",
            transport={None: "auto", "sse": "sse"}.get(entry.type, "http") if remote else "stdio",
            cwd="/" if remote else self._folder(),
            env=inherited | {UPSTREAM_VARIABLE: paths.state_id(), UMASK: f"{umask:03o}"},
            commands=self._commands,
            protocol=entry.protocol,
            connect_timeout=entry.startup_timeout or milliseconds(env, "PI_MCP_CONNECT_TIMEOUT_MS", 60),
            probe_timeout=milliseconds(env, "PI_MCP_PROTOCOL_PROBE_TIMEOUT_MS", _PROBE_SECONDS),
            verbose=entry.verbose,
        )
        if remote:
            self._add_address(launch)
        else:
            launch.argv = self._argv(launch.env)
        if entry.sandbox != "off":
            self._confine(launch)
        if launch.cwd == self._workplace != self._project and server.enabled:
            self._config.note(self._config.kept_outside)
        self.at = ()
        launch.secrets = self._secrets(launch)
        what = (
            launch.argv,
            launch.cwd,
            sorted(configured.items()),
            launch.url,
            sorted(launch.headers.items()),
        )
        origin = self._shared_origin(launch) if remote else server.origin
        family, revision = self._family(origin), entry_marks.revision_of(self._declared.raw)
        share = entry.share or self._default_share(launch, digest(family, revision))
        launch.private = share == "client"
        if launch.private and not remote:
            launch.further_copy_env = stateful.further_copy_env(launch)
        if remote:
            what = (*what, self._identify(launch, family))
        if launch.policy:
            what = (*what, launch.policy)
        if withheld := sorted(name for name in entry.env if name in env and name not in launch.env):
            what = (*what, withheld)
        if launch.private and context.extensions:  # the server may list other tools for them
            launch.extensions = context.extensions
            what = (*what, context.extensions)
        launch.catalog_key = digest(
            *what, launch.transport, launch.oauth, entry.protocol, self._declared.twin
        )

        named = context.env.get(CLIENT_VARIABLE)  # it outlives this command, so only idleness ends its server
        # A remote server sees no folder, so worktrees are all one to it.
        project = in_project(self._project) if remote and not entry.share else self._project
        # One that does not run in the project has no folder to tell projects apart, but it may hold state.
        scope = {
            "global": None,
            "project": (remote or self._stays_out) and project,
            "client": named or (context.client, context.session),
        }
        server.timeout = entry.timeout or milliseconds(env, "PI_MCP_TOOL_TIMEOUT_MS", 300)
        server.progress_resets = entry.progress_resets_timeout
        server.transport, server.catalog_key = launch.transport, launch.catalog_key
        server.offline = env.get("PI_OFFLINE", "").lower() in ("1", "true", "yes")
        server.route = Route(
            key=f"mcp:{digest(launch.catalog_key, scope[share], context.home, umask)}",
            kind="mcp",
            name=printable(server.name).replace("\n", " ")[:200],
            config=codec.dumps(launch),
            idle=float(entry.idle_timeout),  # or some Pythons would leave it off the wire, as the default
            boot=launch.connect_timeout + 10,  # the worker's own timeout explains more, so it goes first
            concurrency=entry.max_concurrency,
            max_rss=entry.max_rss_mb << 20,
            revive=True,
            client=context.client if launch.private and not named else "",
            family=family,
            revision=digest(revision, share),
            scope="" if share == "global" else one_line(project, 1000),
            entry=entry_marks.mark_of(self._declared, origin, None if share == "global" else project),
        )

    def _confine(self, launch: Launch) -> None:
        self.at = ("sandbox",)
        if self._is_remote or self._commands:
            what = "A remote server" if self._is_remote else "A server that gets a value by running a command"
            raise Fault(INVALID_CONFIG, f"{what} cannot have a sandbox.")
        name = digest(self._declared.source.path, self._declared.name, launch.cwd)
        private = os.path.realpath(paths.state_dir("server-sandboxes", name))
        # One that runs in no project has nothing there to read or write.
        if repositories.is_within(os.path.realpath(self._config.context.home), launch.cwd) or self._stays_out:
            launch.cwd = launch.cwd if self._entry.cwd else paths.private(f"{private}/work")
        launch.cwd = os.path.realpath(launch.cwd)
        wished = policies.wishes(self._config, launch.cwd)
        named = (os.path.join(launch.cwd, word) for word in launch.argv[1:] if word.startswith(("/", "../")))
        wished.read += filter(os.path.isfile, map(os.path.normpath, named))
        launch.policy, env = policies.basic(
            self._entry.sandbox, launch.cwd, private, launch.env, launch.argv[:1], wished
        )
        launch.env = env | {name: launch.env[name] for name in self._entry.env if name in launch.env}

    def _family(self, origin: str) -> str:
        return digest(origin, self._declared.name, self._declared.source.within)

    def _default_share(self, launch: Launch, entry_id: str) -> str:
        if stateful.is_known(self._declared.name, launch.argv):
            return "client"
        self._config.watch(folder := paths.state_dir("took-roots"))
        launch.roots_file = os.path.join(folder, entry_id)
        return "client" if os.path.exists(launch.roots_file) else "project"

    def _shared_origin(self, launch: Launch) -> str:
        """A worktree's copy of its project's entry is that entry, unless it differs or has had a login of its own."""
        declared, own = self._declared, self._declared.source.path
        if not declared.source.project and own not in project_pipe_files(self._config.context):
            return own
        if (twin := in_project(own)) == own or not self._config.watch(twin):
            return own
        if launch.oauth is not None:
            self.at = ("oauth",)
            login = Login(declared.name, structs.replace(launch, entry=self._family(own)))
            if self._config.watch(login.record_path):
                return own
        with unless(INVALID_CONFIG):
            return twin if lookup(stores.read(twin).value, declared.keys) == declared.raw else own
        return own

    def _identify(self, launch: Launch, family: str) -> str:
        """Who a remote server takes us for. Two entries may be two accounts, and so may two logins."""
        launch.entry = family
        if launch.oauth is None:
            return family
        self.at = ("oauth",)
        login = Login(self._declared.name, launch)
        login.migrate(
            name
            for name, other in self._config.servers.items()
            if (entry := entry_of(other, [])) and entry.url == self._entry.url
        )
        self._config.watch(login.record_path)
        return family + login.record().epoch

    def _configured_env(self, remote: bool) -> dict[str, str]:
        entry, env = self._entry, self._env
        names = (
            [k for k in env if k not in _INCIDENTAL] if entry.inherit_env is True else entry.inherit_env or []
        )
        if self._declared.dialect.passes_environment and is_list(entry.args):
            # As in `docker run -e TOKEN`, which counts on the host to pass the variable on.
            names = [*names, *(word for word in entry.args if isinstance(word, str) and word.isupper())]
        configured = {name: env[name] for name in names if name in env}
        configured |= {} if remote else self._declared.reading.variables
        if entry.env_file:
            path = self._path(entry.env_file, "env_file")
            self._config.watch(path)
            configured |= read_env_file(path)
        for name, value in entry.env.items():
            if not name or "=" in name or "\0" in name:
                raise Fault(INVALID_CONFIG, f"{name!r} cannot be the name of a variable.")
            if value is None:  # which takes the variable away
                configured.pop(name, None)
            else:
                configured[name] = self._expand(word_of(value), "env", name)
        return configured

    def _folder(self) -> str:
        if not self._entry.cwd:
            home = self._config.context.home
            return self._workplace if self._entry.share != "global" else home if os.path.isdir(home) else "/"
        folder = os.path.realpath(self._path(self._entry.cwd, "cwd"))
        if not os.path.isdir(folder):
            raise Fault(INVALID_CONFIG, f"There is no folder {folder}.")
        return folder

    def _argv(self, env: dict[str, str]) -> list[str]:
        entry, context, argv = self._entry, self._config.context, list[str]()
        for key, given in (("command", entry.command or []), ("args", entry.args)):
            self.at = (key,)
            argv += [self._expand(word, key) for word in words_of(given)]
        self.at = ("command",)
        if not entry.command or not argv:
            raise Fault(INVALID_CONFIG, "A server needs a command or a url.")
        argv = [context.path(word) if word.startswith("~/") else word for word in argv]
        base = self._folder() if entry.cwd else self._workplace
        for word in argv if self._stays_out and not entry.cwd else ():
            path = word.rpartition("=")[2]
            # A bare word, such as the `run` of `uv run`, is rarely a path, and outside the project it is harmless.
            is_relative = re.search(r"[./]", path) and not os.path.isabs(path)
            if is_relative and os.path.lexists(context.path(path, self._project)):
                self._require_trust(word)
        if entry.share == "global":  # it does not run in the project
            argv = [context.path(word, base) if word.startswith(("./", "../")) else word for word in argv]
        if not (program := child.find_program(argv[0], base, env)):
            raise Fault(INVALID_CONFIG, child.not_found(argv[0], base, env))
        return [program, *argv[1:]]

    def _add_address(self, launch: Launch) -> None:
        entry, raw = self._entry, as_object(self._declared.raw)
        launch.url = self._expand(entry.url or "", "url").strip()
        try:
            address = urlsplit(launch.url)
            valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise Fault(INVALID_CONFIG, "Expected an http:// or https:// address.")
        headers = {name: self._expand(value, "headers", name) for name, value in entry.headers.items()}
        for name, variable in as_object(raw.get("env_http_headers")).items():
            if value := self._env.get(str(variable)):
                headers[name] = value
        if variable := raw.get("bearer_token_env_var"):
            self.at = ("bearer_token_env_var",)
            headers["Authorization"] = f"Bearer {self._scope.variable(str(variable))}"
        elif entry.bearer_token:
            headers["Authorization"] = f"Bearer {self._expand(entry.bearer_token, 'bearer_token')}"
        for name, value in headers.items():
            self.at = ("headers", name)
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.strip().isprintable():
                raise Fault(INVALID_CONFIG, "A header's name must be one word, and its value one line.")
            launch.headers[name.lower()] = value.strip()
        if entry.oauth is not False and "authorization" not in launch.headers:
            settings = as_object(entry.oauth).items()
            launch.oauth = {key: self._expand_all(value, "oauth", key) for key, value in settings}

    def _expand_all(self, value: object, *at: str) -> object:
        if is_list(value):
            return [self._expand_all(item, *at) for item in value]
        return self._expand(value, *at) if isinstance(value, str) else value

    def _secrets(self, launch: Launch) -> list[str]:
        address = urlsplit(launch.url)
        headers = [(name, value.split()[-1]) for name, value in launch.headers.items() if value]
        named = [*launch.env.items(), *self._scope.used.items(), *parse_qsl(address.query), *headers]
        found = secrets_among([*named, *flags_in(launch.argv)])
        found += [address.password or "", str(as_object(launch.oauth).get("clientSecret") or "")]
        unnamed = (v for k, v in (*self._scope.used.items(), *headers) if not BASE_ENV.fullmatch(k))
        found += [value for value in unnamed if len(value) >= _TOKEN_LENGTH and not value.startswith("/")]
        return sorted({value for value in found if len(value) >= SHORTEST}, key=len, reverse=True)
