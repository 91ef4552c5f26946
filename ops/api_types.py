"""Writes the JavaScript client's types of requests and replies: `.venv/bin/python ops/api_types.py`."""

import json
from pathlib import Path

from pipeyard.adapters.http.api import openapi

TARGET = Path(__file__).parents[1] / "adapters/js/api.d.ts"
SIMPLE = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}


def type_of(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(type_of, schema["anyOf"]))
    if "prefixItems" in schema:
        return f"[{', '.join(map(type_of, schema['prefixItems']))}]"
    if schema.get("type") == "array":
        return f"Array<{type_of(schema.get('items', {}))}>"
    if schema.get("type") == "object":
        return f"{{ [key: string]: {type_of(schema.get('additionalProperties', {}))} }}"
    return SIMPLE.get(schema.get("type"), "unknown")


def interface(name, schema):
    members = [
        f"{key}{'' if key in schema['required'] else '?'}: {type_of(member)}"
        for key, member in schema["properties"].items()
    ]
    return f"export interface {name} {{ {'; '.join(members)} }}"


def declarations():
    document = json.loads(openapi.document())
    lines = ["// Made from the OpenAPI document by ops/api_types.py. Do not edit.", ""]
    lines += (interface(name, schema) for name, schema in sorted(document["components"]["schemas"].items()))
    lines += ["", "export interface Endpoints {"]
    for operation in (path["post"] for path in document["paths"].values() if "post" in path):
        request, reply = (
            type_of(body["content"]["application/json"]["schema"])
            for body in (operation["requestBody"], operation["responses"]["200"])
        )
        lines.append(f'  "{operation["operationId"]}": {{ request: {request}; reply: {reply} }};')
    return "\n".join([*lines, "}", ""])


if __name__ == "__main__":
    TARGET.write_text(declarations())
