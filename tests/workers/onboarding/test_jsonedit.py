import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeyard.bus.system import jsonc
from pipeyard.workers.config.hosts import jsonedit

ENTRY = {"command": "pipeyard", "args": ["serve"]}


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        '{"a": 1}',
        '{ "a": 1, }',
        '{\n\t"a": "https://example.com/*"\n}\n',
        '{\r\n    "a": 1 // why, /* not */\r\n}\r\n',
        '{\n  "a": [1, 2,], /* } */\n  // the end\n}',
        '{\n  "a": 1 /* before the comma */ ,\n}',
        "{\n  // nothing yet\n}\n",
        '// top\n{"a": 1,\n "b": {"c": "}"}}\n// bottom',
        '{"a": 1, "a": 2}',
    ],
)
def test_deleting_what_was_added_gives_the_same_text_back(text):
    added = jsonedit.add(text, (), "pipeyard", ENTRY)
    assert jsonc.parse(added, "") == jsonc.parse(text, "") | {"pipeyard": ENTRY}
    assert jsonedit.delete(added, ("pipeyard",)) == text


def test_an_addition_follows_the_layout_of_the_file():
    text = '{\r\n\t"hooks": [\r\n\t\t1 // mine\r\n\t]\r\n}'
    wanted = '{\r\n\t"hooks": [\r\n\t\t1, // mine\r\n\t\t{\r\n\t\t\t"a": 2\r\n\t\t}\r\n\t]\r\n}'
    assert jsonedit.add(text, ("hooks",), None, {"a": 2}) == wanted


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ('{\n  "x": 0,\n  "a": 1 // mine\n}', '{\n  "a": 1 // mine\n}'),
        ('{\n  "a": 1, // mine\n  "x": 0, "b": 2}', '{\n  "a": 1, // mine\n   "b": 2}'),
        ('{"a": 1, // mine\n "x": 0}', '{"a": 1 // mine\n }'),
    ],
)
def test_a_member_goes_from_wherever_the_user_moved_it(text, wanted):
    assert jsonedit.delete(text, ("x",)) == wanted


_GAPS = st.sampled_from(["", " ", "\n", "\r\n  ", " // c, ]\n", "/* , } */", "\n// c\n"])
_VALUES = st.sampled_from([1, "//", [], {"a": [","]}, None])


@given(st.lists(st.tuples(_GAPS, _VALUES, _GAPS), min_size=1, max_size=4), _GAPS, st.booleans(), st.data())
def test_no_edit_loses_a_comment_or_another_value(items, end, trailing, data):
    text = "[" + ",".join(f"{a}{json.dumps(value)}{b}" for a, value, b in items) + "," * trailing + end + "]"
    values, index = [value for _, value, _ in items], data.draw(st.integers(0, len(items) - 1))
    for edited, wanted in (
        (jsonedit.add(text, (), None, ENTRY), [*values, ENTRY]),
        (jsonedit.delete(text, (index,)), values[:index] + values[index + 1 :]),
    ):
        assert jsonc.parse(edited, "") == wanted
        assert [edited.count(mark) for mark in ("// c", "/* , } */")] == [
            text.count("// c"),
            text.count("/* , } */"),
        ]
