"""The tool list of the combined endpoint: our own tools, and those of servers that are exposed directly."""

import hashlib
import re
from collections import Counter
from functools import cache

from ....bus import codec, rules
from ....bus.codec import Json, as_list, as_object, is_list, is_object
from ....bus.contracts import jobs, pi_api
from ....bus.contracts.catalog import own_tools as declared_tools
from ....bus.contracts.mcp import Catalog, is_for_models
from ....bus.contracts.schemas import resolve_ref
from ....bus.contracts.servers import Server
from ....bus.contracts.toolspec import OWN_SERVER, Tool
from ....bus.errors import Fault
from ....bus.operation import OWNERS
from ....bus.system import jsonc
from ...config.loader import Config
from ...runtime.child import find_program

_NAME_LENGTH = 48  # providers stop at 64, and hosts add a prefix such as mcp__pipeyard__
_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_SHORT_INSTRUCTIONS = 300  # characters
_COMBINERS = ("anyOf", "oneOf", "allOf")
# Every request to a model pays for a listed tool, and these are seldom needed.
_ADMINISTRATION = ("pipe_verify", "pipe_audit_last", "pipe_install_aliases", "pipe_remove_aliases")
_PI_KEYS = {"piRuntime", "piArgs", "attachmentDir", "attachmentExitTimeoutMs"}  # of an owner file


@cache
def _own_tools() -> bytes:
    """As text, so that each menu gets a copy that it may change."""
    return codec.dumps(declared_tools())


def own_tools(config: Config, servers: dict[str, Server]) -> list[Tool]:
    listed = codec.decode(_own_tools(), list[Tool])
    if not (
        config.context.confined
        or pi_api.named_owner_file(config.context)
        or config.watch(pi_api.default_owner_file())
    ):
        listed = [tool for tool in listed if tool.kind not in (pi_api.SERVICE.kind, jobs.SERVICE.kind)]
    has_pi = _has_pi(config)
    for tool in listed:
        tool.listed = tool.name not in _ADMINISTRATION and (has_pi or not tool.name.startswith("pi_"))
        if pipe_name := tool.definition["inputSchema"]["properties"].get("pipe_name"):
            pipe_name["enum"] = [*([""] if tool.name == "pipe_agent_handoff" else []), *config.pipes]
        if tool.name == "pipe_list_shadow_tools":
            tool.searches = tuple(name for name, server in servers.items() if server.enabled)
    return listed


def _has_pi(config: Config) -> bool:
    """Whether Pi is installed, or the owner file is about Pi. Naming one is Pi MCP Bridge's way."""
    context = config.context
    if pi_api.named_owner_file(context) or find_program(
        context.env.get("PIPEYARD_PI") or "pi", context.cwd, context.env
    ):
        return True
    try:
        owner = as_object(jsonc.load(pi_api.default_owner_file()))
    except Fault:
        return False
    granted = (str(as_object(grant).get("session_id")) for grant in as_list(owner.get("grants")))
    return bool(_PI_KEYS & owner.keys()) or any(id.startswith("ps_") for id in granted)


def administration() -> list[Json]:
    """Our own tools that a search finds, for the caller in hand."""
    return [
        {"server": OWN_SERVER} | tool.definition
        for tool in codec.decode(_own_tools(), list[Tool])
        if tool.name in _ADMINISTRATION and not (tool.permission == OWNERS and rules.current_profiles())
    ]


def alias(server: str, name: str) -> str:
    """A name that every provider accepts. It depends on nothing but its own two parts, so it is stable."""
    joined = f"{server}__{name}"
    unambiguous = "__" not in server and not server.endswith("_")
    if unambiguous and re.fullmatch(rf"[A-Za-z_][A-Za-z0-9_-]{{0,{_NAME_LENGTH - 1}}}", joined):
        return joined
    safe = re.sub(r"^(?=[0-9-])|[^A-Za-z0-9_-]", "_", joined)[: _NAME_LENGTH - 9]
    return f"{safe}_{hashlib.sha256(codec.dumps([server, name])).hexdigest()[:8]}"


def direct_tools(server: Server, catalog: Catalog, notices: list[str]) -> list[Tool]:
    listed: dict[str, Tool] = {}
    for definition in filter(is_for_models, catalog.tools):
        name = definition.get("name")
        if not isinstance(name, str) or server.exposure_of(name) != "direct":
            continue
        try:
            schema = portable_schema(definition.get("inputSchema"))
        except ValueError as error:
            notices.append(f"{server.name}.{name} is not listed, as {error}. pipe_call_tool still calls it.")
            continue
        # Any result may be shaped into text, so no output schema can be promised.
        kept = {key: value for key, value in definition.items() if key != "outputSchema"}
        entry = kept | {"name": alias(server.name, name), "inputSchema": schema}
        listed.setdefault(name, Tool(entry, name, server=server.name))
    add_instructions([tool.definition for tool in listed.values()], catalog.instructions)
    return list(listed.values())


def add_instructions(definitions: list[Json], instructions: str | None) -> None:
    """Put a server's instructions with its tools. Long ones stand once, and the other tools point there."""
    if not (text := (instructions or "").strip()):
        return
    for position, definition in enumerate(definitions):
        if position == 0 or len(text) <= _SHORT_INSTRUCTIONS:
            addition = f"Its server's instructions: {text}"
        else:
            addition = f"Its server's instructions are in the description of {definitions[0]['name']}."
        definition["description"] = f"{definition.get('description') or ''}\n\n{addition}".lstrip()


def portable_schema(given: object) -> Json:
    """A schema that providers accept, since one that they refuse breaks every turn. Raises ValueError."""
    root = as_object(given)
    schema = as_object(_inlined(root, root, (), Counter()))
    for key in ("$defs", "definitions"):
        schema.pop(key, None)
    if schema.setdefault("type", "object") != "object":
        raise ValueError("its arguments are not an object")
    properties = dict(as_object(schema.get("properties")))
    for combiner in filter(schema.__contains__, _COMBINERS):
        # The server still checks the choice; the description keeps it in the model's view.
        branches = [as_object(branch) for branch in as_list(schema.pop(combiner))]
        for key, member in (
            item for branch in branches for item in as_object(branch.get("properties")).items()
        ):
            if properties.setdefault(key, member) != member:
                properties[key] = {"allOf" if combiner == "allOf" else "anyOf": [properties[key], member]}
        needs = [[str(key) for key in as_list(branch.get("required"))] for branch in branches]
        if combiner == "allOf":
            schema["required"] = sorted(
                {*as_list(schema.get("required")), *(k for keys in needs for k in keys)}
            )
        elif any(needs):
            choice = " or ".join(" and ".join(keys) or "none of these" for keys in needs)
            schema["description"] = f"{schema.get('description', '')} Give {choice}.".strip()
    if bad := next((key for key in properties if not _PROPERTY.fullmatch(key)), None):
        raise ValueError(f"providers refuse its argument name {bad!r}")
    return schema | {"properties": properties}


def _inlined(value: object, root: Json, within: tuple[str, ...], seen: Counter[str]) -> object:
    if is_list(value):
        return [_inlined(item, root, within, seen) for item in as_list(value)]
    if not is_object(value):
        return value
    members = as_object(value)
    ref = members.get("$ref")
    skipped = ("$ref",) if isinstance(ref, str) else ("$defs", "definitions") if members is root else ()
    rest = {
        key: _inlined(member, root, within, seen) for key, member in members.items() if key not in skipped
    }
    if not isinstance(ref, str):
        return rest
    seen[ref] += 1
    target = resolve_ref(root, ref)
    if ref in within or target is None or seen.total() > 500 or len(within) > 20:
        raise ValueError(f"its schema's reference {ref!r} cannot be written out")
    return as_object(_inlined(target, root, (*within, ref), seen)) | rest
