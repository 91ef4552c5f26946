"""Writes what the Python and JavaScript clients take from the declarations. Run it with .venv/bin/python."""

import inspect
import json
import re
import sys
import types
import typing
from pathlib import Path

from pipeyard.adapters.actions.catalog import OFFERS
from pipeyard.adapters.http.api import openapi

ADAPTERS = Path(__file__).parents[1] / "adapters"
NOTE = "Made from the declarations by ops/client_types.py. Do not edit."
SIMPLE = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}


def groups(offers):
    """The offers by the part of their names before the dot."""
    found = {}
    for offer in offers:
        group, _, name = offer.name.rpartition(".")
        found.setdefault(group, {})[name] = offer
    return dict(sorted(found.items()))


def python_type(kind, imports):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return python_type(arguments[0], imports)
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(json.dumps, arguments))}]"
    if origin in (typing.Union, types.UnionType):
        return " | ".join(python_type(member, imports) for member in arguments)
    if isinstance(kind, list):
        return f"[{', '.join(python_type(member, imports) for member in kind)}]"
    if origin:
        return f"{python_type(origin, imports)}{python_type(list(arguments), imports)}"
    if kind in (None, types.NoneType):
        return "None"
    if kind.__module__.startswith("pipeyard."):
        package, _, module = kind.__module__.removeprefix("pipeyard.").rpartition(".")
        alias = f"{module}_actions" if package.startswith("adapters") else module
        imports.add(f"from ...{package} import {module} as _{alias}")
        return f"_{alias}.{kind.__name__}"
    return "builtins.list" if kind is list else kind.__name__  # several groups have a method `list`


def python_method(name, offer, prefix, imports, *, of_session=False):
    arguments = ["self"]
    for parameter in list(offer.signature.parameters.values())[of_session:]:
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in arguments:
            arguments.append("*")
        default = "" if parameter.default is inspect.Parameter.empty else " = ..."
        arguments.append(f"{parameter.name}: {python_type(parameter.annotation, imports)}{default}")
    reply = python_type(offer.signature.return_annotation, imports)
    reply = f"{prefix}Session" if offer.name == "agents.create" else reply
    return f"    {'async ' if prefix else ''}def {name}({', '.join(arguments)}) -> {reply}: ..."


def python_stub():
    imports, lines = set(), []
    for prefix in ("", "Async"):
        (_, own), *others = groups(OFFERS.values()).items()
        lines += ["", f"class {prefix}Session:", "    name: str"]
        lines += (
            python_method(name, offer, prefix, imports, of_session=True)
            for name, offer in dict(others)["agents"].items()
            if offer.is_of_session
        )
        for group, offers in others:
            lines += ["", f"class _{prefix}{group.title()}:"]
            if group == "agents":
                lines.append(f"    def __getitem__(self, name: str) -> {prefix}Session: ...")
            lines += (python_method(name, offer, prefix, imports) for name, offer in offers.items())
        lines += [
            "",
            f"class {prefix}Yard:",
            *(f"    {group}: _{prefix}{group.title()}" for group, _ in others),
        ]
        enter, leave = (
            ("async def __aenter__", "async def __aexit__") if prefix else ("def __enter__", "def __exit__")
        )
        lines += [
            "    def __init__(self, folder: PathLike | None = ..., *, config: PathLike | None = ..., "
            "profile: str | None = ...) -> None: ...",
            f"    {enter}(self) -> Self: ...",
            f"    {leave}(self, *_: object) -> None: ...",
            "    def close(self) -> None: ...",
            *(python_method(name, offer, prefix, imports) for name, offer in own.items()),
        ]
    head = [
        f"# {NOTE}",
        "import builtins",
        "from collections.abc import Callable",
        "from typing import Any, Literal, Self",
        "",
    ]
    return "\n".join([*head, *sorted(imports), "from .connections import PathLike", *lines, ""])


def script_type(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(script_type, schema["anyOf"]))
    if "prefixItems" in schema:
        return f"[{', '.join(map(script_type, schema['prefixItems']))}]"
    if schema.get("type") == "array":
        return f"Array<{script_type(schema.get('items', {}))}>"
    if schema.get("type") == "object":
        return f"{{ [key: string]: {script_type(schema.get('additionalProperties', {}))} }}"
    return SIMPLE.get(schema.get("type"), "unknown")


def interface(name, schema):
    members = [
        f"{key}{'' if key in schema['required'] else '?'}: {script_type(member)}"
        for key, member in schema["properties"].items()
    ]
    return f"export interface {name} {{ {'; '.join(members)} }}"


def camel(name):
    return re.sub(r"_(\w)", lambda found: found[1].upper(), name)


def for_tokens():
    return [offer for offer in OFFERS.values() if offer.reach == "api"]


def script_method(name, offer, *, of_session=False):
    names = {"arguments": "args"}  # which JavaScript reserves
    endpoint, parameters = json.dumps(offer.name), offer.signature.parameters
    arguments = [
        f"{names.get(key, camel(key))}{'' if parameters[key].default is inspect.Parameter.empty else '?'}: "
        f'Request<{endpoint}>["{key}"]'
        for key in offer.leading[of_session:]
    ]
    given = " | ".join(map(json.dumps, offer.leading)) or "never"
    arguments.append(f"options?: Options<{endpoint}, {given}>")
    reply = "Promise<Session>" if offer.name == "agents.create" else f"Reply<{endpoint}>"
    return f"  /** {offer.description} */ {camel(name)}({', '.join(arguments)}): {reply};"


def script_types():
    document = json.loads(openapi.document())
    lines = [f"// {NOTE}", 'import type { Options, Reply, Request, Session } from "./index.js";', ""]
    lines += (interface(name, schema) for name, schema in sorted(document["components"]["schemas"].items()))
    lines += ["", "export interface Endpoints {"]
    for operation in (path["post"] for path in document["paths"].values() if "post" in path):
        request, reply = (
            script_type(body["content"]["application/json"]["schema"])
            for body in (operation["requestBody"], operation["responses"]["200"])
        )
        lines.append(f'  "{operation["operationId"]}": {{ request: {request}; reply: {reply} }};')
    lines.append("}")
    (_, own), *others = groups(for_tokens()).items()
    for group, offers in others:
        lines += [
            f"export interface {group.title()}Methods {{",
            *(script_method(*each) for each in offers.items()),
            "}",
        ]
    lines += ["export interface YardMethods {", *(script_method(*each) for each in own.items())]
    lines += [
        *(f"  readonly {group}: {group.title()}Methods;" for group, _ in others),
        "}",
        "export interface SessionMethods {",
    ]
    lines += (
        script_method(*each, of_session=True)
        for each in dict(others)["agents"].items()
        if each[1].is_of_session
    )
    return "\n".join([*lines, "}", ""])


def script_table():
    rows = (f"  {json.dumps(offer.name)}: {json.dumps(offer.leading)}," for offer in for_tokens())
    about = "// Each endpoint that has a method, and the arguments which that takes by position."
    return "\n".join([f"// {NOTE}", about, "export const METHODS = {", *rows, "};", ""])


def files(adapters=ADAPTERS):
    made = {"python/yard.pyi": python_stub(), "js/api.d.ts": script_types(), "js/methods.js": script_table()}
    return {adapters / name: text for name, text in made.items()}


if __name__ == "__main__":
    for path, text in files(*map(Path, sys.argv[1:])).items():
        path.write_text(text)
