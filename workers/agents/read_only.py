"""How each agent is kept from writing, whatever its settings allow, in a session that is set to refuse.

Refusing its requests is not enough, since an agent does not ask about what a rule or a mode allows.
"""

import glob
import os
from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from ...bus import codec, errors
from ...bus.codec import Json, as_object, is_object
from ...bus.errors import Refused
from ...bus.system import paths

# A name of its own, since all servers that the agent's config has are switched off.
SERVER = "pipeyard_session"
FOLDER = "read-only"  # in the state, for the files that agents are given


class ReadOnly(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Tools are taken away rather than others allowed, so that what the user has forbidden stays so."""

    modes: tuple[str, ...]  # the first, unless another of them is asked for
    arguments: tuple[str, ...] = ()
    claude_options: Json = field(default_factory=dict[str, object])
    variable: str = ""  # holds JSON, to which `settings` are added
    settings: Json = field(default_factory=dict[str, object])
    policy_flag: str = ""  # names a file that holds `policy`
    policy: str = ""
    outranked_by: tuple[str, ...] = ()  # patterns of files that make the agent ignore the policy

    def command_line(self) -> list[str]:
        """What to add to the agent's own. Raises Refused."""
        policy = [f"{self.policy_flag}={file_with('policy.toml', self.policy)}"] if self.policy else []
        return [*self.arguments, *policy]

    def variables(self, env: Mapping[str, str], more: Json) -> dict[str, str]:
        """Raises Refused."""
        if not self.variable:
            return {}
        try:
            given = as_object(codec.loads(codec.to_bytes(env.get(self.variable) or "{}")))
        except ValueError:
            problem = f"{self.variable} is not plain JSON, so `--permissions refuse` cannot be added to it."
            raise Refused(errors.INVALID_ARGUMENT, problem) from None
        return {self.variable: codec.to_json(_merged(given, self.settings | more))}


CLAUDE = ReadOnly(
    modes=("default", "plan"),
    claude_options={
        "tools": ["Read", "Glob", "Grep", "WebFetch", "WebSearch"],
        "disallowedTools": ["Bash", "Write", "Edit", "NotebookEdit"],
        "strictMcpConfig": True,
    },
)
CODEX = ReadOnly(modes=("read-only",), variable="CODEX_CONFIG")  # its settings depend on the user's
GEMINI = ReadOnly(
    modes=("default", "plan"),
    arguments=(f"--allowed-mcp-server-names={SERVER}",),
    policy_flag="--admin-policy",
    policy="""[[rule]]
toolName = ["run_shell_command", "write_file", "replace", "save_memory", "invoke_agent"]
decision = "deny"
priority = 999
""",
    outranked_by=(
        "/etc/gemini-cli/policies/*.toml",
        "/Library/Application Support/GeminiCli/policies/*.toml",
    ),
)
OPENCODE = ReadOnly(
    modes=("pipeyard-read-only",),
    variable="OPENCODE_CONFIG_CONTENT",
    settings={
        "agent": {
            "pipeyard-read-only": {
                "mode": "primary",
                # The last rule that matches holds, and an agent's come after the user's. None can say "all but
                # read, glob, grep and list", which have four letters; so other lengths stand for other tools.
                "permission": dict.fromkeys(("bash", "edit", "task", "?", "??", "???", "?????*"), "deny")
                | {f"{SERVER}_*": "allow"},
            }
        }
    },
)
_QWEN_WRITERS = (
    "run_shell_command,monitor,exec,write_file,edit,notebook_edit,save_memory,agent,skill,workflow,team_create,"
    "create_sub_session,send_message,enter_worktree,exit_worktree,cron_create,artifact,image_gen"
)
QWEN = ReadOnly(
    modes=("default", "plan"),
    arguments=(f"--exclude-tools={_QWEN_WRITERS}", f"--allowed-mcp-server-names={SERVER}"),
)
STAND_IN = ReadOnly(modes=("default",), arguments=("--read-only",))

_PI_READERS = ("read", "grep", "find", "ls", "pipe_expand")


def pi_tools(allowed: Sequence[str] | None) -> list[str]:
    """Those that only read, of the tools that an owner file allows."""
    return [name for name in _PI_READERS if allowed is None or name in allowed]


def require(read_only: ReadOnly | None, agent: str, mode: str | None) -> ReadOnly:
    """Raises Refused unless this agent can be kept from writing."""
    if not read_only:
        why = "Pipeyard does not know how to take away its tools, and it may write without asking."
    elif mode and mode not in read_only.modes:
        why = f"Its mode {mode} may write. Leave out --mode, or use {' or '.join(read_only.modes)}."
    elif found := [file for pattern in read_only.outranked_by for file in glob.glob(pattern)]:
        why = f"It takes no policy of Pipeyard's where the system has one, as in {found[0]}."
    else:
        return read_only
    raise Refused(errors.INVALID_ARGUMENT, f"`--permissions refuse` cannot keep {agent} from writing. {why}")


def file_with(name: str, text: str) -> str:
    """The path of a file of ours that holds this. Raises Refused."""
    try:
        path = os.path.join(os.path.realpath(paths.state_dir(FOLDER)), name)
        if text or not os.path.exists(path):
            paths.write_atomically(path, text.encode())
    except OSError as error:
        raise Refused(
            errors.STORE_FAILED, f"Cannot write what keeps an agent from writing: {error}."
        ) from None
    return path


def _merged(under: Json, over: Json) -> Json:
    both = {key for key in over if is_object(over[key]) and is_object(under.get(key))}
    return under | over | {key: _merged(under[key], over[key]) for key in both}
