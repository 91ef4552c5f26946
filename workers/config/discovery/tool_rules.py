"""Settings that deny tools."""

import re
from collections.abc import Iterable
from typing import Literal

from ....bus.codec import as_list, as_object, is_list, is_object
from ....bus.contracts.tool_bans import fits, plain_name
from ....bus.contracts.toolspec import OWN_SERVER
from .meanings import number
from .reading import Reading, Setting, lookup, names_in
from .rules import Effect, effect

Verdict = tuple[Setting, str, object]  # a pattern for the host's names of tools, and "allow", "ask" or "deny"
_TOOLS = "Denied tools cannot be called. Those that a rule asks about are off until enabled, unless it covers Pipeyard's too"


def _judge(reading: Reading, prefix: str, verdicts: Iterable[Verdict]) -> None:
    """The last verdict that fits a tool holds."""
    # A question that covers Pipeyard's own tool too is one that the host still asks.
    name = reading.name if reading.name in prefix else plain_name(reading.name)
    ours = f"{OWN_SERVER.join(prefix.rsplit(name, 1)) if name else prefix}pipe_call_tool"
    ordered = [
        (setting, pattern, "allow" if said == "ask" and fits(ours, pattern) else said)
        for setting, pattern, said in verdicts
    ]
    for index, (setting, pattern, said) in enumerate(ordered):
        later = ordered[index + 1 :]
        unless = [pattern for other, pattern, said in later if said == "allow" and other.trusted()]
        start = re.split(r"[*?]", pattern)[0]
        if said != "allow" and (start.startswith(prefix) or (prefix.startswith(start) and start != pattern)):
            reading.ban(setting, pattern, unless, prefix)


def claude_permissions(said: Literal["ask", "deny"]) -> Effect:
    @effect(_TOOLS)
    def apply(reading: Reading, settings: list[Setting]) -> None:
        server = f"mcp__{plain_name(reading.name)}"
        # A rule about certain arguments cannot be applied here, so it covers the whole tool.
        rules = [
            (setting, str(text).removesuffix("(*)"))
            for setting in settings
            for text in names_in(setting.value) or as_list(setting.value)
        ]
        patterns = ((s, text.partition("(")[0] if text.startswith("mcp__") else text) for s, text in rules)
        _judge(reading, f"{server}__", ((s, f"{p}__*" if p == server else p, said) for s, p in patterns))

    return apply


@effect("A tool that `Mcp(server:tool)` denies cannot be called")
def CURSOR_PERMISSIONS(reading: Reading, settings: list[Setting]) -> None:
    for setting in settings:
        for text in as_list(setting.value):
            found = re.fullmatch(r"Mcp\(([^:]*):?(.*)\)", str(text), re.IGNORECASE)
            if found and fits(reading.name, found[1].strip()):
                reading.ban(setting, found[2].strip() or "*")


@effect("The tools that any file lists cannot be called")
def GEMINI_EXCLUSIONS(reading: Reading, settings: list[Setting]) -> None:
    for setting in settings:
        for name in names_in(setting.value) or ():
            reading.ban(setting, name)
            for prefix in (f"mcp_{reading.name}_", f"mcp__{reading.name}__", f"{reading.name}__"):
                _judge(reading, prefix, [(setting, name, "deny")])


@effect(_TOOLS)
def GEMINI_POLICIES(reading: Reading, settings: list[Setting]) -> None:
    prefix, verdicts = f"mcp_{reading.name}_", list[Verdict]()
    rules = [(setting, as_object(rule)) for setting in settings for rule in as_list(setting.value)]
    for setting, rule in sorted(rules, key=lambda r: (r[0].is_managed, number(r[1].get("priority")) or 0)):
        said = "ask" if rule.get("decision") == "ask_user" else rule.get("decision")
        conditional = {"argsPattern", "toolAnnotations", "subagent", "interactive"} & set(rule)
        if "default" not in (as_list(rule.get("modes")) or ["default"]) or (conditional and said == "allow"):
            continue
        start = f"mcp_{rule['mcpName']}_" if "mcpName" in rule else ""
        tools = names_in(rule.get("toolName", "*" if start else [])) or ()
        verdicts += ((setting, start + tool, said) for tool in tools)
    _judge(reading, prefix, verdicts)


def _opencode_verdicts(setting: Setting) -> Iterable[Verdict]:
    value = setting.value
    if is_list(value):  # version 2's statements
        for item in map(as_object, value):
            if item.get("effect") != "allow" or item.get("resource", "*") == "*":
                yield setting, str(item.get("action")), item.get("effect")
        return
    for pattern, said in ({"*": value} if isinstance(value, str) else as_object(value)).items():
        said = said.get("*", "allow") if is_object(said) else said
        yield setting, pattern, "allow" if said is True else said or "deny"


@effect(_TOOLS)
def OPENCODE_PERMISSIONS(reading: Reading, settings: list[Setting]) -> None:
    verdicts = (verdict for setting in reversed(settings) for verdict in _opencode_verdicts(setting))
    _judge(reading, f"{plain_name(reading.name)}_", verdicts)


@effect("`mcp.use` switches servers off and `tool.use` denies tools. The broader file wins")
def OPENCODE_POLICIES(reading: Reading, settings: list[Setting]) -> None:
    rank = {"project": 0, "user": 1, "managed": 2}
    last: tuple[Setting, object] | None = None
    verdicts: list[Verdict] = []
    for setting in sorted(
        settings, key=lambda s: (rank.get(s.source.scope, 1), -len(s.source.project or ""))
    ):
        for item in map(as_object, as_list(setting.value)):
            action, resource, said = item.get("action"), str(item.get("resource")), item.get("effect")
            if action == "integration.use" and resource.startswith("mcp:"):  # its older spelling
                action, resource = "mcp.use", resource.removeprefix("mcp:")
            if action == "mcp.use" and fits(reading.name, resource) and (said == "deny" or setting.trusted()):
                last = (setting, said)
            elif action == "tool.use" and resource.partition(":")[2] in ("", "*"):
                verdicts.append((setting, resource.partition(":")[0], said))
    if last and last[1] == "deny":
        reading.switch_off(last[0], "denies it")
    _judge(reading, f"{plain_name(reading.name)}_", verdicts)


@effect("A tool that `tool_permissions` denies or confirms, or that the default profile has off, is off")
def ZED_AGENT(reading: Reading, settings: list[Setting]) -> None:
    for setting in settings:
        for name, rules in as_object(lookup(setting.value, ("tool_permissions", "tools"))).items():
            tool = name.removeprefix(f"mcp:{reading.name}:")
            if tool != name and as_object(rules).get("default") in ("deny", "confirm"):
                reading.ban(setting, tool)
        profile = lookup(
            setting.value, ("profiles", as_object(setting.value).get("default_profile", "write"))
        )
        tools = as_object(lookup(profile, ("context_servers", reading.name, "tools")))
        if as_object(profile).get("enable_all_context_servers") is False:
            reading.ban(setting, "*", unless=[tool for tool, on in tools.items() if on])
        for tool in (tool for tool, on in tools.items() if not on):
            reading.ban(setting, tool)
