import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeyard.workers.distill import MIN_BUDGET, distill, excerpt

REF = "0123456789ab"

strings = st.builds(str.__mul__, st.text('a"\\/~,]{\n é😀', max_size=6), st.sampled_from([1, 1, 30, 400]))
values = st.recursive(
    st.none() | st.integers() | strings | st.just("error"),
    lambda inner: (
        st.builds(list.__mul__, st.lists(inner, max_size=3), st.sampled_from([1, 1, 9]))
        | st.dictionaries(st.text('ab"\\/~', max_size=3), inner, max_size=6)
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(values, st.sampled_from([None, 2]), st.booleans(), st.integers(MIN_BUDGET, 1500))
def test_json_stays_valid_and_keeps_its_type(value, indent, ascii_only, budget):
    text = json.dumps(value, indent=indent, ensure_ascii=ascii_only) + " " * budget
    result = distill(text, ref=REF, budget=budget, focus="é")
    assert len(result) <= budget
    parsed = json.loads(result)
    assert type(parsed) is type(value)
    json.dumps(parsed, ensure_ascii=False).encode()  # Fails if a surrogate pair was split.


def test_markers_give_the_pointer_and_lines_of_what_is_missing():
    text = json.dumps({"a/b": list(range(1000, 3000)), "total": 2000}, indent=1)
    result = json.loads(distill(text, ref=REF, budget=600))
    assert result["total"] == 2000
    assert f"pipeyard expand {REF}" in result["…"]
    *head, marker, last = result["a/b"]
    assert head == list(range(1000, 1000 + len(head)))
    assert last == 2999
    assert marker == f"[… /a~1b/{len(head)} to 1998, lines {len(head) + 3}-2001]"
    assert excerpt(text.encode(), pointer=f"/a~1b/{len(head)}") == b"%d" % (1000 + len(head))


def test_omitted_members_are_marked():
    text = json.dumps({f"k{n}": n for n in range(900)}, indent=1)
    result = json.loads(distill(text, ref=REF))
    assert result["…"].endswith(f" {900 - (len(result) - 1)} more members here.")
    nested = json.loads(distill(f'{{"config": {text}}}', ref=REF))["config"]
    assert nested["…"] == f"{900 - (len(nested) - 1)} more members of /config"


def test_numbers_and_escapes_keep_their_spelling():
    kept = '"n":[1.10,1E+400,-0,12345678901234567890123],"s":"\\u00e9\\/"'
    assert kept in distill(f'{{{kept},"pad":"{"x" * 9000}"}}', ref=REF)


def test_failed_and_focused_records_are_kept():
    records = [{"id": n, "name": f"job-{n}", "error": None} for n in range(3000)]
    records[1700]["error"] = "quota exceeded"
    kept = json.loads(distill(json.dumps(records), ref=REF, budget=1000, focus="job-2222"))
    assert [item for item in kept if item in (records[0], records[1700], records[2222])] == [
        records[0],
        records[1700],
        records[2222],
    ]


def test_focus_reaches_into_a_long_string():
    text = json.dumps({"body": "la " * 9000 + "the needle " + "la " * 9000})
    body = json.loads(distill(text, ref=REF, budget=900, focus="needle"))["body"]
    assert "the needle" in body
    assert "[… part of /body, line 1]" in body


@pytest.mark.parametrize(("depth", "is_json"), [(200, True), (201, False), (300, False), (5000, False)])
def test_deep_nesting_falls_back_to_lines(depth, is_json):
    result = distill("[" * depth + "1," * 5000 + "1" + "]" * depth, ref=REF)
    assert result.startswith("[Distilled") is not is_json
    if is_json:
        json.loads(result)


def test_a_bom_and_crlf_are_read():
    text = "\ufeff" + json.dumps(list(range(5000)), indent=1).replace("\n", "\r\n")
    assert json.loads(distill(text, ref=REF))[:3] == [0, 1, 2]
