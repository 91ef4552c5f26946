"""The kinds of agent that Pipeyard can drive, as rows of data, and how one of them is launched."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct, field, structs

from ...bus import errors
from ...bus.context import Context
from ...bus.contracts.confinement import Confinement
from ...bus.contracts.driver import Permissions
from ...bus.errors import Refused
from ...bus.system import paths
from ..config import agent_entries
from ..config.loader import Config
from ..runtime.child import find_program, search_path
from . import codex_config, failures, habits, read_only, terminals
from .habits import Habits
from .read_only import ReadOnly
from .sandbox import homes
from .sandbox.homes import Home

_ANY_KEY = r"\w*(KEY|TOKEN|SECRET|BASE_URL)\w*"
_PROVIDERS = (
    r"(ANTHROPIC|OPENAI|AZURE|GEMINI|GOOGLE|MISTRAL|GROQ|CEREBRAS|XAI|OPENROUTER|DEEPSEEK|AI_GATEWAY|ZAI|MINIMAX|KIMI"
    r"|MOONSHOT|FIREWORKS|TOGETHER|DASHSCOPE|OPENCODE|COPILOT|AWS_BEARER)_\w*(KEY|TOKEN|URL|CONTENT|BEDROCK)"
)


class TrustedFolders(Struct, frozen=True):
    """Where an agent lists the folders whose settings it obeys."""

    variable: str  # names another file
    home_variable: str
    home: str
    file: str


class AgentKind(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    driver: Literal["pi", "acp"] = "acp"
    command: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict[str, str])  # this wins over the caller's
    unset: tuple[str, ...] = ()  # the caller's variables that it does not get
    install: str = ""  # the command that installs it
    login: str = ""  # what to do when it has no credentials
    without_servers: str = ""  # what to do when it passes over the MCP servers that it is given

    habits: Habits = Habits()
    signs: failures.Signs = failures.Signs()
    record: str = ""  # the format in which it keeps conversations; see `acp/own_records.py`
    opening: terminals.Opening | None = None
    key_login: str = ""  # how it is made to use a key in its environment; see `acp/keys.py`
    keeps_failed_prompts: bool = False  # in its conversation, so that it need not be told one again
    account: str = _ANY_KEY  # a pattern for the variables that say whose model it calls
    has_providers: bool = False  # the name of its model begins with that of the provider

    # With neither of these, a model is chosen through the protocol. A permission mode always is.
    model_flag: str = ""
    model_variable: str = ""

    password_variable: str = ""  # it listens on a port, which is open to every user unless this is set
    read_only: ReadOnly | None = None
    withheld_options: tuple[str, ...] = ()  # how the IDs begin of options that nobody is offered
    asks_before_input: bool = False  # its request for permission may overtake the report of the tool's input
    mode_in_codex_config: bool = False  # its adapter passes over the sandbox that the user configured

    # A project's files and folders that can limit it, which a worktree needs too.
    guards: tuple[str, ...] = ()
    trust: TrustedFolders | None = None
    homes: tuple[Home, ...] = ()
    # Variables that lift its own sandbox, where ours holds, all is allowed, and its user has chosen no mode.
    when_confined: dict[str, str] = field(default_factory=dict[str, str])


_STAND_IN = "pipeyard.workers.servers.stand_in"


def _npm(package: str) -> str:
    return f"npm install -g {package}"


KINDS: dict[str, AgentKind] = {
    kind.name: kind
    for kind in (
        AgentKind(
            name="pi",
            driver="pi",
            command=("pi",),
            install=_npm("@earendil-works/pi-coding-agent"),
            login="Run `pi`, and use /login.",
            habits=habits.PI,
            signs=failures.PI,
            homes=(homes.PI,),
            opening=terminals.PI,
            model_flag="--model",
            guards=(".pi/settings.json", ".pi/extensions"),
            account=_PROVIDERS,
            has_providers=True,
        ),
        AgentKind(
            name="claude",
            read_only=read_only.CLAUDE,
            command=("claude-agent-acp",),
            install=_npm("@agentclientprotocol/claude-agent-acp"),
            login="Run `claude`, and use /login, or set ANTHROPIC_API_KEY.",
            habits=habits.CLAUDE,
            signs=failures.CLAUDE,
            homes=(homes.CLAUDE,),
            record="claude",
            keeps_failed_prompts=True,
            opening=terminals.CLAUDE,
            model_variable="ANTHROPIC_MODEL",
            withheld_options=("exit-plan-clear",),  # a restart would bring the cleared conversation back
            account=r"ANTHROPIC_\w+|CLAUDE_CODE_(OAUTH|USE)_\w+|AWS_BEARER_TOKEN_BEDROCK",
            guards=(".claude/settings.json", ".claude/settings.local.json", ".claude/hooks"),
        ),
        AgentKind(
            name="codex",
            read_only=read_only.CODEX,
            command=("codex-acp",),
            install=_npm("@agentclientprotocol/codex-acp"),
            login="Run `codex login`, or set CODEX_API_KEY.",
            habits=habits.CODEX,
            signs=failures.CODEX,
            homes=(homes.CODEX,),
            when_confined={"INITIAL_AGENT_MODE": "agent-full-access"},  # in its own it cannot commit
            record="codex",
            keeps_failed_prompts=True,
            opening=terminals.CODEX,
            key_login="codex",
            withheld_options=("allow_permissions_turn_strict",),  # this has a model decide, and not the owner
            account=r"(OPENAI|CODEX)_\w*(KEY|TOKEN|URL)",
            mode_in_codex_config=True,
            guards=(".codex/config.toml", ".codex/rules", ".codex/hooks.json", ".codex/hooks"),
        ),
        AgentKind(
            name="gemini",
            read_only=read_only.GEMINI,
            command=("gemini", "--acp"),
            env={"GEMINI_CLI_NO_RELAUNCH": "true"},  # or it is two processes, and twice the memory
            install=_npm("@google/gemini-cli"),
            login="Run `gemini`, and use /auth, or set GEMINI_API_KEY.",
            habits=habits.GEMINI,
            signs=failures.GEMINI,
            homes=(homes.GEMINI,),
            record="gemini",
            opening=terminals.GEMINI,
            key_login="gemini",
            account=r"(GEMINI|GOOGLE)_\w*(KEY|TOKEN|URL|CREDENTIALS|PROJECT)",
            without_servers="Gemini starts none in a folder that it does not trust: run `gemini` there once.",
            model_flag="--model",
            guards=(".gemini/settings.json", ".gemini/policies", ".gemini/hooks", ".geminiignore"),
            trust=TrustedFolders(
                "GEMINI_CLI_TRUSTED_FOLDERS_PATH", "GEMINI_CLI_HOME", "~", ".gemini/trustedFolders.json"
            ),
        ),
        AgentKind(
            name="opencode",
            read_only=read_only.OPENCODE,
            command=("opencode", "acp"),
            install=_npm("opencode-ai"),
            login="Run `opencode auth login`.",
            habits=habits.OPENCODE,
            signs=failures.OPENCODE,
            homes=(homes.OPENCODE_DATA, homes.OPENCODE_CONFIG, homes.OPENCODE_STATE),
            record="opencode",
            keeps_failed_prompts=True,
            opening=terminals.OPENCODE,
            account=_PROVIDERS,
            has_providers=True,
            password_variable="OPENCODE_SERVER_PASSWORD",
            asks_before_input=True,
            guards=(
                "opencode.json",
                "opencode.jsonc",
                ".opencode/opencode.json",
                ".opencode/opencode.jsonc",
                ".opencode/plugin",
                ".opencode/plugins",
            ),
        ),
        AgentKind(
            name="qwen",
            read_only=read_only.QWEN,
            command=("qwen", "--acp"),
            env={"QWEN_CODE_LEGACY_MCP_BLOCKING": "1"},  # or its first turn may lack the servers' tools
            install=_npm("@qwen-code/qwen-code"),
            login="Run `qwen`, and use /auth.",
            habits=habits.QWEN,
            signs=failures.QWEN,
            homes=(homes.QWEN,),
            record="qwen",
            keeps_failed_prompts=True,
            opening=terminals.QWEN,
            account=_PROVIDERS,
            model_flag="--model",
            guards=(".qwen/settings.json", ".qwen/hooks", ".qwenignore"),
            trust=TrustedFolders(
                "QWEN_CODE_TRUSTED_FOLDERS_PATH", "QWEN_HOME", "~/.qwen", "trustedFolders.json"
            ),
        ),
        # It needs no model and no key, so that a script can be tried for free.
        AgentKind(
            name="stand-in",
            read_only=read_only.STAND_IN,
            command=(sys.executable, "-P", "-m", _STAND_IN),
            habits=habits.STAND_IN,
            signs=failures.STAND_IN,
            homes=(homes.STAND_IN,),
            record="stand-in",
            opening=terminals.STAND_IN,
            keeps_failed_prompts=True,
            account="STAND_IN_KEY",
        ),
    )
}


def configured_kind(name: str, command: Sequence[str], env: Mapping[str, str] | None = None) -> AgentKind:
    """The row for an entry of a config's `agents`. One that runs a built-in kind's program gets its quirks."""
    if isinstance(command, str) or not command or not command[0]:
        problem = f'The agent {name!r} needs a `command`, as a list such as ["my-agent", "--acp"].'
        raise Refused(errors.INVALID_CONFIG, problem)
    acp_kinds = {kind.command[0]: kind for kind in KINDS.values() if kind.driver == "acp"}
    like = acp_kinds.get(os.path.basename(command[0]))
    if not like and KINDS.get(name) in acp_kinds.values():
        like = KINDS[name]
    if not like:
        like = acp_kinds[sys.executable] if _STAND_IN in command else AgentKind(name=name, command=())
    return structs.replace(like, name=name, command=tuple(command), env={**like.env, **(env or {})})


class StdioServer(Struct, omit_defaults=True):
    """An MCP server for the agent to start."""

    name: str
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict[str, str])
    allowed_tools: list[str] = field(default_factory=list[str])  # nobody is asked before these are called


class AcpLaunch(Struct, kw_only=True, omit_defaults=True):
    kind: AgentKind
    argv: list[str]
    cwd: str
    env: dict[str, str]
    model: str | None = None
    mode: str | None = None  # None keeps the permission mode that the agent's user configured
    conversation: str | None = None  # the one to resume
    cost_so_far: float | None = None  # without the driver's last figure, a resumed turn may report no cost
    name: str = ""  # of the session, for `status`
    permissions: Permissions = "ask"
    approval_seconds: float = 3600
    servers: list[StdioServer] = field(default_factory=list[StdioServer])
    confinement: Confinement | None = None


def acp_launch(
    kind: AgentKind,
    cwd: str,
    env: Mapping[str, str],
    *,
    model: str | None = None,
    mode: str | None = None,
    conversation: str | None = None,
    cost_so_far: float | None = None,
    servers: Sequence[StdioServer] = (),
    permissions: Permissions = "ask",
) -> AcpLaunch:
    """The same arguments give the same launch. Raises Refused."""
    if not os.path.isdir(cwd):
        raise Refused(errors.NOT_FOUND, f"There is no folder {cwd} for {kind.name} to work in.")
    env = {name: value for name, value in {**env, **kind.env, "PWD": cwd}.items() if name not in kind.unset}
    argv = [program_of(kind, cwd, env), *kind.command[1:]]
    if model and kind.model_flag:
        argv.append(f"{kind.model_flag}={model}")
    if model and kind.model_variable:
        env[kind.model_variable] = model
    if kind.mode_in_codex_config and (configured := codex_config.mode(cwd, env)):
        env.setdefault("INITIAL_AGENT_MODE", configured)
    if permissions == "refuse":
        way = read_only.require(kind.read_only, kind.name, mode)
        mode, argv = mode or way.modes[0], argv + way.command_line()
        env |= way.variables(env, codex_config.read_only(cwd, env) if kind.mode_in_codex_config else {})
    # Codex gives a server almost none of its own environment, and these lead to the right supervisor.
    folders = {
        name: value for name, value in env.items() if name == "PIPEYARD_HOME" or name.startswith("XDG_")
    }
    return AcpLaunch(
        kind=kind,
        argv=argv,
        cwd=cwd,
        env=env,
        model=model,
        mode=mode,
        conversation=conversation,
        cost_so_far=cost_so_far,
        permissions=permissions,
        servers=[structs.replace(server, env=folders | server.env) for server in servers],
    )


def conversation_file(session_id: str) -> str:
    """Holds the agent's own name for a session, once there is something to resume."""
    return os.path.join(paths.state_dir("transcripts"), f"{session_id}.conversation")


def program_of(kind: AgentKind, cwd: str, env: Mapping[str, str]) -> str:
    """The path of a kind's program. Raises a Fault that says how to install it."""
    command = kind.command[0]
    if program := find_program(command, cwd, env):
        return program
    fix = f"Install it with `{kind.install}`." if kind.install else "Check its `command` under `agents`."
    searched = cwd if os.sep in command else os.pathsep.join(search_path(env))
    problem = f"The agent {kind.name} needs the program {command!r}, which was not found."
    raise Refused(errors.START_FAILED, f"{problem} {fix} Searched: {searched}")


def those_installed(context: Context) -> str:
    """A sentence for one who named no kind, and lacks the default."""
    own = agent_entries.declared(Config(context, tolerant=True))
    found = [name for name, kind in KINDS.items() if find_program(kind.command[0], context.cwd, context.env)]
    return f"Or choose with --kind among those that are installed: {', '.join(dict.fromkeys([*found, *sorted(own)]))}."


def kind_named(name: str, context: Context) -> AgentKind:
    """A config's own kind comes before a built-in one. Raises Fault."""
    config = Config(context)
    entries = agent_entries.declared(config)
    if name in entries:
        program = agent_entries.program_of(config, entries[name], name)
        return structs.replace(configured_kind(name, program.command, program.env), unset=program.unset)
    if name not in KINDS:
        raise errors.unknown("kind of agent", name, [*KINDS, *entries], config.notices)
    return KINDS[name]
