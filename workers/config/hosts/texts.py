"""What onboarding writes for models to read, and the plugins for hosts that have no command hooks."""

import json

INSTRUCTIONS = """\
## Pipeyard

- Output with a `[Distilled; …]` line was shortened. Fetch what is missing with the tool
  `pipe_expand`, or with `pipeyard expand REF --search TEXT` in a shell, rather than running the command again.
- Read a large log or data file with `pipe_read_file`. Read a file that you will edit with your own tools.
- `pipe_list_shadow_tools` searches the user's other MCP servers, and `pipe_call_tool` calls what it finds.
"""

# The slash commands, by name: a description and a prompt.
COMMANDS = {
    "pipe-run": (
        "Run a file or text through a named Pipeyard pipe",
        "Run the pipe that the user names on the file or text that they give: `pipe_read_file` for a file, "
        "`pipe_run` for text. If they name no pipe, call `list_pipes` and ask which. Show the output.",
    ),
    "pipe-dynamic": (
        "Build a one-off Pipeyard pipe and run it",
        "Find the steps for what the user asks with `pipe_list_shadow_tools`, and run them as a list of nodes "
        "with `pipe_run_dynamic`. Show the nodes and the output.",
    ),
    "pipe-handoff": (
        "Shorten text with Pipeyard for another agent",
        "Call `pipe_agent_handoff` on the text that the user gives, or else on your last answer, with the names "
        "of the two agents if the user gave them. Show the result.",
    ),
    "pipe-stats": ("Show what Pipeyard's pipes have saved", "Call `get_pipe_stats`, and show its figures."),
}

# Hosts add what the user typed after a command to the end of its prompt, except where a format has a slot for it.
PLAIN = "{prompt}\n"
DESCRIBED = "---\ndescription: {description}\n---\n{prompt}\n"
WITH_ARGUMENTS = f"{DESCRIBED}\n$ARGUMENTS\n"
SKILL = "---\nname: {name}\ndescription: {description}\n---\n{prompt}\n"
TOML = 'description = "{description}"\nprompt = "{prompt}"\n'

_ASK = """\
// Hands each tool result to `pipeyard hook`, and uses the answer in its place.
import { execFile } from "node:child_process";

const [program, ...args] = COMMAND;

// Resolves to the new result, or to nothing if the original stands.
function ask(payload, cwd) {
  return new Promise((resolve) => {
    const child = execFile(program, args, { cwd, timeout: 60_000, maxBuffer: 1 << 28 }, (_error, stdout) => {
      try {
        resolve(JSON.parse(stdout).tool_response);
      } catch {
        resolve(undefined);
      }
    });
    child.stdin.on("error", () => {});
    child.stdin.end(JSON.stringify(payload));
  });
}

"""

# OpenCode 1 and Kilo Code call `server`; OpenCode 2 calls `setup`.
OPENCODE_PLUGIN = """\
export default {
  id: "pipeyard",
  async setup({ tool, location }) {
    // A script calls tools under its own call's id, and the model gets only what the script returns.
    const scripts = new Map();
    await tool?.hook?.("execute.before", (call) => {
      if (call.tool === "execute") scripts.set(call.id, new Set());
    });
    await tool?.hook?.("execute.after", async (call) => {
      const called = scripts.get(call.id);
      if (called && call.tool !== "execute") return void called.add(call.tool);
      scripts.delete(call.id);
      if (call.status !== "completed" || call.result.content === undefined) return;
      const [name] = called?.size === 1 ? called : [call.tool];
      const payload = { session_id: call.sessionID, tool_name: name, tool_input: call.input };
      const changed = await ask({ ...payload, tool_response: { content: call.result.content } }, location.directory);
      if (changed) call.result = { ...call.result, ...changed };
    });
  },
  server: async ({ directory }) => ({
    "tool.execute.after": async (call, result) => {
      const payload = { session_id: call.sessionID, tool_name: call.tool, tool_input: call.args };
      const changed = await ask({ ...payload, tool_response: result }, directory);
      if (changed) Object.assign(result, { structuredContent: undefined }, changed);
    },
  }),
};
"""

OPENCLAW_PLUGIN = """\
export default {
  id: "pipeyard",
  name: "Pipeyard",
  register(api) {
    const middleware = async (call, { sessionKey }) => {
      const payload = { session_id: sessionKey, tool_name: call.toolName, tool_input: call.args };
      const result = await ask({ ...payload, tool_response: call.result }, call.cwd);
      return result && { result };
    };
    api.registerAgentToolResultMiddleware(middleware, { runtimes: ["openclaw"] });
  },
};
"""

OPENCLAW_MANIFEST = {
    "id": "pipeyard",
    "name": "Pipeyard",
    "description": "Puts tool results through Pipeyard's mappings.",
    "activation": {"onStartup": True},
    "contracts": {"agentToolResultMiddleware": ["openclaw"]},
    "configSchema": {"type": "object", "additionalProperties": False},
}


def plugin(source: str, command: list[str]) -> str:
    return _ASK.replace("COMMAND", json.dumps(command)) + source
