"""Words become the values that a tool's schema asks for."""

import pytest

from pipeyard.bus import codec
from pipeyard.bus.errors import Fault
from pipeyard.workers.mcp.tool_arguments import form_of, input_key_of, typed_arguments, typed_variables

INTEGER, STRING, FLAG = {"type": "integer"}, {"type": "string"}, {"type": "boolean"}


def typed(schema, *words):
    return typed_arguments({"name": "t", "inputSchema": schema}, [word.partition("=")[::2] for word in words])


ONE_ARGUMENT = {
    "const": ({"const": 3}, ["3"], 3),
    "const flag": ({"const": True}, ["true"], True),
    "mixed enum, a number": ({"enum": ["auto", 1, None]}, ["1"], 1),
    "mixed enum, null": ({"enum": ["auto", 1, None]}, ["null"], None),
    "mixed enum, a word": ({"enum": ["auto", 1, None]}, ["auto"], "auto"),
    "enum of digits": ({"enum": ["1", "2"]}, ["1"], "1"),
    "a word outside its enum is the server's to refuse": ({"enum": ["a"]}, ["b"], "b"),
    "nullable": (INTEGER | {"nullable": True}, ["null"], None),
    "union with null": ({"anyOf": [INTEGER, {"type": "null"}]}, ["null"], None),
    "free text stays text": ({"type": ["string", "integer", "null"]}, ["007"], "007"),
    "union with a constant": ({"anyOf": [{"const": "all"}, INTEGER]}, ["5"], 5),
    "union with a pattern": ({"oneOf": [STRING | {"pattern": "^\\d+px$"}, INTEGER]}, ["5"], 5),
    "intersection": ({"allOf": [{"type": ["string", "integer"]}, INTEGER]}, ["5"], 5),
    "implied number": ({"minimum": 0}, ["1.5"], 1.5),
    "implied object": ({"properties": {"a": INTEGER}}, ['{"a": 1}'], {"a": 1}),
    "no schema": ({}, ["5"], "5"),
    "whole float": (INTEGER, ["1e3"], 1000),
    "tuple": ({"type": "array", "prefixItems": [STRING, INTEGER], "items": FLAG}, ["1", "2", "True"], ["1", 2, True]),
    "older tuple": ({"type": "array", "items": [INTEGER, STRING]}, ["1", "2"], [1, "2"]),
    "one or many": ({"anyOf": [STRING, {"type": "array", "items": STRING}]}, ["a", "b"], ["a", "b"]),
    "rows": ({"type": "array", "items": {"type": "array", "items": INTEGER}}, ["[1,2]", "[3]"], [[1, 2], [3]]),
    "one row": ({"type": "array", "items": {"type": "array", "items": INTEGER}}, ["[1,2]"], [[1, 2]]),
    "lists are joined": ({"type": "array", "items": INTEGER}, ["[1,2]", "3"], [1, 2, 3]),
    "a reference to itself": ({"anyOf": [{"$ref": "#/properties/x"}, INTEGER]}, ["4"], 4),
}  # fmt: skip


@pytest.mark.parametrize(("schema", "texts", "value"), ONE_ARGUMENT.values(), ids=ONE_ARGUMENT)
def test_a_word_is_read_by_its_schema(schema, texts, value):
    got = typed({"properties": {"x": schema}}, *(f"x={text}" for text in texts))
    assert codec.dumps(got) == codec.dumps({"x": value})


SHAPES = {
    "oneOf": [
        {"properties": {"kind": {"const": "label"}, "size": STRING}},
        {"properties": {"kind": {"const": "circle"}, "size": INTEGER}},
    ]
}
WHOLE_SCHEMAS = {
    "additional": ({"additionalProperties": INTEGER}, ["a=1"], {"a": 1}),
    "pattern": ({"patternProperties": {"^n_": INTEGER}, "additionalProperties": False}, ["n_a=1"], {"n_a": 1}),
    "root reference": ({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"n": INTEGER}}}}, ["n=1"], {"n": 1}),
    "tagged union": (SHAPES, ["kind=circle", "size=2"], {"kind": "circle", "size": 2}),
    "its other branch": (SHAPES, ["kind=label", "size=2"], {"kind": "label", "size": "2"}),
    "nested": ({"properties": {"o": {"properties": {"n": INTEGER}}}}, ["o.n=1", "o.text=2"], {"o": {"n": 1, "text": "2"}}),
    "a name with a dot": ({"properties": {"o.n": INTEGER, "o": {"type": "object"}}}, ["o.n=1"], {"o.n": 1}),
    "plain JSON": ({"properties": {"s": {"type": ["string", "null"]}}}, ["s:=null"], {"s": None}),
}  # fmt: skip


@pytest.mark.parametrize(("schema", "words", "arguments"), WHOLE_SCHEMAS.values(), ids=WHOLE_SCHEMAS)
def test_a_key_is_found_anywhere_in_the_schema(schema, words, arguments):
    assert typed(schema, *words) == arguments


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("o.count=x", "o.count must be of type integer"),
        ("o.cuont=1", "Did you mean 'count'"),
        ("o.count=NaN", "must be of type integer"),
        ("o:={", "must be followed by JSON"),
        ("other=1", "It takes: o"),
    ],
)
def test_a_word_that_fits_nowhere_is_refused_by_name(word, cause):
    schema = {"properties": {"o": {"properties": {"count": INTEGER}}}, "additionalProperties": False}
    with pytest.raises(Fault, match=cause):
        typed(schema, word)


def test_an_integer_of_any_length_keeps_its_digits():
    digits = "9" * 5000
    assert codec.dumps(typed({"properties": {"n": INTEGER}}, f"n={digits}")) == b'{"n":%s}' % digits.encode()


def test_variables_deep_in_a_pipes_arguments_are_typed_and_the_rest_is_left():
    schema = {"properties": {"o": {"properties": {"ns": {"items": INTEGER}}}, "limit": INTEGER}}
    written = {"o": {"ns": ["${N}", "2"]}, "limits": "3"}
    filled = {"o": {"ns": ["1", "2"]}, "limits": "3"}
    assert typed_variables({"inputSchema": schema}, written, filled) == {"o": {"ns": [1, "2"]}, "limits": "3"}


def test_input_finds_its_argument_behind_a_reference():
    schema = {"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"n": INTEGER, "query": STRING}}}}
    assert input_key_of({"inputSchema": schema}, {}) == "query"


def having(*keys, required=()):
    return {"properties": dict.fromkeys(keys, STRING), "required": list(required)}


@pytest.mark.parametrize(
    ("schema", "required"),
    [
        (having("a", "b", required=["a"]), ["a"]),
        ({"allOf": [having("a", required=["a"]), having("b", "c", required=["b"])]}, ["a", "b"]),
        ({"oneOf": [having("a", "b", required=["a", "b"]), having("a", required=["a"])]}, ["a"]),
        (having("a", required=["a"]) | {"anyOf": [having("b", required=["b"]), having("c")]}, ["a"]),
        (having("a", required=["a"]) | {"$ref": "#"}, ["a"]),
        (
            {
                "properties": {"o": {"anyOf": [having("a", required=["a"]), {"type": "null"}]}},
                "required": ["o"],
            },
            ["o.a"],
        ),
        ({"properties": {"o": having("a", required=["a"])}}, []),
    ],
)
def test_a_form_requires_what_every_call_needs(schema, required):
    assert [field.key for field in form_of({"inputSchema": schema}).fields if field.required] == required
