"""The MCP tool that the script worker runs."""

from ...bus.contracts.toolspec import Arguments


class RunScript(Arguments, kw_only=True):
    """Run a bash script in a sandbox with no host files or network; only its output is returned. It has
    grep, sed, awk, jq, sort, xargs and so on, plus: SERVER.TOOL key=value (stdin is its input), a pipe by
    name, expand REF, fifo put|get|ls NAME, ask SESSION_ID (sends stdin to a Pi session). Example:
    github.list_issues repo=x | jq -r '.[].title' | grep -i crash. It stops at the first error, as with
    set -eo pipefail. A request_id runs it at most once."""

    tool = "run"
    kind = "script"
    script: str
    stdin: str = ""
    request_id: str | None = None


TOOLS = [RunScript]
