import pytest

from pipeyard.workers.config.hosts.results import Care, care_for


@pytest.mark.parametrize(
    ("command", "care"),
    [
        ("pytest -q", Care.FREE),
        ("cat build.log", Care.FREE),
        ("make 2>&1 | tail -n 500", Care.FREE),
        ("cat a.py\nmake", Care.FREE),
        ("grep 'pipeyard expand' -r .", Care.FREE),
        ("echo 'open quote", Care.FREE),
        ("cat src/a.py", Care.EXACT),
        ("cd src && nl -ba a.py | sed -n '1,900p' 2>&1", Care.EXACT),
        (["bash", "-lc", "head -900 a.py"], Care.EXACT),
        ("make | pipeyard run short", Care.EXACT),
        ("pipeyard expand 0123456789ab", Care.UNTOUCHED),
        ("cd x; .venv/bin/pipeyard expand 0123456789ab --lines 1-9000 | grep a", Care.UNTOUCHED),
        ("uv run python -m pipeyard expand 0123456789ab", Care.UNTOUCHED),
    ],
)
def test_shell_commands(command, care):
    assert care_for("Bash", {"command": command}, ("pipe_expand",)) is care


def test_tools():
    own_tools = ("pipe_expand", "run")

    def untouched(names):
        return [name for name in names.split() if care_for(name, None, own_tools) is Care.UNTOUCHED]

    exact = "Read read read_file read_many_files view_file Write Edit apply_patch mcp__fs__read_text_file"
    own = "mcp__pipeyard__github__search pipeyard_pipe_run MCP:pipe_expand mcp__renamed__pipe_expand"
    assert untouched(f"{exact} {own}") == f"{exact} {own}".split()
    assert (
        untouched("Bash Grep WebFetch mcp__slack__read_thread mcp__a__list_files mcp__a__mypipe_expand") == []
    )
    steering = "ExitPlanMode update_plan plan_exit TodoWrite write_todos manage_todo_list mcp__pipeyard__run"
    assert untouched(steering) == steering.split()
    others = "mcp__github__get_workflow_run mcp__shell__run mcp__terraform__plan pg_explain_plan mcp__a__list_todos"
    assert untouched(others) == []
