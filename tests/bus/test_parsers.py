import codecs
import json

import platformdirs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeyard.bus import codec
from pipeyard.bus.contracts import mcp, mcp_headers
from pipeyard.bus.errors import Fault
from pipeyard.bus.system import jsonc, paths
from pipeyard.bus.system.lines import LineSplitter
from pipeyard.bus.system.text import printable

TRICKY = st.text('ab"\\/*,[]{} \n\u2028é')
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | TRICKY,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY, inner, max_size=3),
)


@given(st.lists(st.binary(max_size=30).map(lambda data: data.replace(b"\0", b"\n")), max_size=20))
def test_lines_do_not_depend_on_how_the_bytes_arrive(chunks):
    found = []
    splitter = LineSplitter(found.append, lambda _: found.append(None), most=20)
    for chunk in chunks:
        splitter.feed(chunk)
    splitter.flush()
    whole = b"".join(chunks).split(b"\n")
    assert found == [line if len(line) <= 20 else None for line in whole if line.strip() or len(line) > 20]


@pytest.mark.parametrize(
    "message", ['{"jsonrpc": "2.0", "id": 12, "result": "%s"}', '{"result":"%s","jsonrpc":"2.0","id":12}']
)
def test_a_line_over_the_limit_still_shows_its_id(message):
    ends = []
    splitter = LineSplitter(pytest.fail, ends.append, most=1000)
    data = (message % ("x" * 50_000) + "\n").encode()
    for start in range(0, len(data), 700):
        splitter.feed(data[start : start + 700])
    assert [mcp.id_at_an_end(found) for found in ends] == [b"12"]


@given(JSON)
def test_comments_and_trailing_commas_change_no_value(value):
    rows = json.dumps({"v": value}, indent=1).split("\n")
    rows = [row if row.endswith((",", "[", "{")) or row == "}" else f"{row}," for row in rows]
    text = "/* ] */" + "".join(f"{row} // it's \"a, }}\n" for row in rows)
    assert jsonc.parse(text, "f") == {"v": value}
    assert jsonc.key_lines(text)["v",] == 2


@given(st.text('{}[]",:/*\\\n 1e-tn', max_size=30))
def test_any_text_is_a_value_or_an_error_that_names_the_file(text):
    try:
        jsonc.parse(text, "f.json")
    except Fault as fault:
        assert fault.message.startswith("f.json")
    else:
        assert () in jsonc.key_lines(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "f").write_bytes('{\r\n"url": "https://é",\r\n}'.encode(encoding))
    assert jsonc.load(str(tmp_path / "f")) == {"url": "https://é"}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'{\n"a": 1\n"b": 2}', r"f:3:1"),
        (b'{\n"a": "\xe9"}', r"f:2: this is not UTF-8"),
        (codecs.BOM_UTF8, "empty"),
        (b"[" * 201 + b"]" * 201, "PIPEYARD_MAX_JSON_DEPTH"),
        (b" " * (4 << 20) + b"{}", "PIPEYARD_MAX_CONFIG_BYTES"),
    ],
    ids=["comma", "encoding", "empty", "deep", "large"],
)
def test_bad_files_name_the_cause(tmp_path, content, complaint):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(Fault, match=complaint):
        jsonc.load(str(tmp_path / "f"))


def test_brackets_inside_strings_are_not_nesting():
    codec.check_depth(json.dumps(['\\"[' * 500, "", "{" * 500, [[]] * 500]).encode(), "it")
    with pytest.raises(Fault):
        codec.check_depth(b'["]]]\\\\",' * 201, "it")


def test_lone_surrogates_survive():
    data = b'{"text":"cut \\ud83d"}'
    assert codec.dumps(codec.loads(data)) == codec.dumps(codec.fields(data)) == data


@given(st.text())
def test_any_text_survives_a_header_and_cannot_steer_a_terminal(text):
    assert mcp_headers.encode(text).isascii() and mcp_headers.decode(mcp_headers.encode(text)) == text
    assert "\x1b" not in printable(f"\x1b]52;{text}\x07")


def test_the_default_folders_are_those_of_platformdirs(monkeypatch, tmp_path):
    monkeypatch.delenv("PIPEYARD_HOME")
    for _ in range(2):
        assert paths.config_dir() == platformdirs.user_config_dir("pipeyard")
        assert paths.state_dir() == platformdirs.user_state_dir("pipeyard")
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "c"))
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "s"))


def test_on_macos_the_default_folder_is_in_application_support(monkeypatch, tmp_path):
    monkeypatch.setattr(paths.sys, "platform", "darwin")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("PIPEYARD_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert paths.state_dir() == str(tmp_path / "Library/Application Support/pipeyard")
