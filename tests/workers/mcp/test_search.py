import pytest

from pipeyard.workers.distill.ranking import words
from pipeyard.workers.mcp.directory.search import rank

TOOLS = [
    {"server": "files", "name": "read_file", "description": "Read the contents of a file."},
    {
        "server": "files",
        "name": "read_file_lines",
        "description": "Read a file. Read some lines of the file.",
    },
    {"server": "files", "name": "listDirectory", "description": "Give the entries of a directory."},
    {"server": "files", "name": "unlink", "description": "Delete a file."},
    {"server": "icons", "name": "platform_usage", "description": "How an icon is used on a platform."},
    {"server": "sky", "name": "tianqi", "description": "查询指定城市未来三天的天气预报"},
    {
        "server": "db",
        "name": "run",
        "inputSchema": {"properties": {"q": {"description": "The queries to send"}}},
    },
    {"kind": "pipe", "name": "authenticate", "description": None},
]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("read_file", "read_file"),
        ("listing directories", "listDirectory"),
        ("remove a document", "unlink"),
        ("a platform or service to delete things", "unlink"),
        ("明天北京的天气怎么样", "tianqi"),
        ("weather", "tianqi"),
        ("删除文件", "unlink"),
        ("auth", "authenticate"),
    ],
)
def test_the_best_tool_comes_first(query, first):
    assert rank(query, TOOLS)[0]["name"] == first


def test_the_descriptions_of_arguments_count():
    assert "run" in [tool["name"] for tool in rank("query", TOOLS)]


@pytest.mark.parametrize("query", ["zebra", "???", "\udcff"])
def test_tools_that_match_nothing_are_left_out(query):
    assert rank(query, TOOLS) == rank(query, []) == []


def test_meaning_finds_a_tool_that_shares_no_word():
    similarities = [0.6 if tool["name"] == "tianqi" else 0.05 for tool in TOOLS]
    assert [tool["name"] for tool in rank("umbrella", TOOLS, similarities)] == ["tianqi"]


def test_an_exact_name_outranks_meaning():
    similarities = [0.9 if tool["name"] == "read_file_lines" else 0.0 for tool in TOOLS]
    assert rank("read_file", TOOLS, similarities)[0]["name"] == "read_file"


def test_words_are_split_at_humps_and_joints_and_in_pairs():
    assert words("getHTTPStatus a_b 天气预报") == [
        *("gethttpstatus", "get", "http", "status", "a_b", "a", "b", "天气", "气预", "预报")
    ]
