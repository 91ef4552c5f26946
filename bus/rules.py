"""What profiles say about a target. The supervisor enforces this; others use it to leave things out of lists."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple, TypeVar

from . import origin
from .codec import Json
from .wire import Profile

T = TypeVar("T")

KINDS = ("pipe:", "fifo:", "agent:", "job:")  # how targets begin that are no server's tool
_LONGEST = 1000  # a header's field holds 1024


def fit_target(target: str) -> str:
    return target.encode(errors="backslashreplace").decode()[:_LONGEST]


def tool_target(server: str, tool: str) -> str:
    # A server that is called "pipe:x" must not pass for a pipe.
    return fit_target(f"{server.replace(':', '_', 1) if server.startswith(KINDS) else server}.{tool}")


def named_target(kind: Literal["pipe", "fifo", "agent", "job"], name: str) -> str:
    return fit_target(f"{kind}:{name}")


class Ruling(NamedTuple):
    verdict: Literal["allow", "ask", "deny"]
    reason: str = ""  # a sentence that names the rule
    folder: str = ""  # that of the profile which asks


ALLOWED = Ruling("allow")


@lru_cache(maxsize=4096)
def ruling(profiles: tuple[Profile, ...], target: str) -> Ruling:
    """The strictest word of all the profiles."""
    rulings = [_ruling_of(profile, target) for profile in profiles]
    return next((r for verdict in ("deny", "ask") for r in rulings if r.verdict == verdict), ALLOWED)


def current_profiles() -> tuple[Profile, ...]:
    """Those of the caller for whom this code is running."""
    job = origin.CURRENT.get()
    return job.caller.profiles if job else ()


def is_denied(target: str) -> bool:
    """To the caller for whom this code is running."""
    profiles = current_profiles()
    return bool(profiles) and ruling(profiles, target).verdict == "deny"


def denies_server(profiles: tuple[Profile, ...], server: str) -> bool:
    """Whether they leave nothing of a server to use, whichever tools it has."""
    # Only a rule for all of its tools names one that no server could have.
    any_tool = tool_target(server, "\0\0")
    for profile in profiles:
        if any(names(rule, any_tool, any_case=True) for rule in profile.deny):
            return True
        usable = (*(profile.allow or ()), *profile.ask)
        if profile.allow is not None and not any(is_about(rule, server) for rule in usable):
            return True
    return False


def is_about(rule: str, server: str) -> bool:
    """Whether a rule may name a tool of this server. The names of both may have dots in them."""
    parts, target = rule.lower().split("."), tool_target(server, "").lower()
    heads = (".".join(parts[:count]) + "." for count in range(1, len(parts)))
    return rule == "*" or any(names(head, target) for head in heads)


def permitted_servers(servers: Mapping[str, T]) -> dict[str, T]:
    """By name, those of which the caller for whom this code is running may use anything."""
    profiles = current_profiles()
    return {name: server for name, server in servers.items() if not denies_server(profiles, name)}


def permitted_tools(server: str, tools: list[Json]) -> list[Json]:
    return [tool for tool in tools if not is_denied(tool_target(server, str(tool.get("name"))))]


def _ruling_of(profile: Profile, target: str) -> Ruling:
    whose = f"The profile {profile.name}"
    # A server may ignore the case of a name, so the rules that restrict do too.
    if rule := next((rule for rule in profile.deny if names(rule, target, any_case=True)), None):
        return Ruling("deny", f'{whose} denies {target}, by "{rule}" in its deny list ({profile.file}).')
    if rule := next((rule for rule in profile.ask if names(rule, target, any_case=True)), None):
        return Ruling("ask", f'{whose} has "{rule}" in its ask list ({profile.file}).', profile.folder)
    if profile.allow is not None and not any(names(rule, target) for rule in profile.allow):
        return Ruling("deny", f"{whose} denies {target}, which is not in its allow list ({profile.file}).")
    return ALLOWED


def names(rule: str, target: str, *, any_case: bool = False) -> bool:
    """A rule for tools, such as `*.read_*`, never names a pipe whose name has a dot in it."""
    if any_case:
        rule, target = rule.lower(), target.lower()
    same_kind = rule == "*" or rule.startswith(KINDS) == target.startswith(KINDS)
    return same_kind and (rule == target or fnmatchcase(target, rule))
