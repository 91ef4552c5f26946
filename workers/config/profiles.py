"""Profiles, as the config files define them. Every file that defines a name adds to its limits."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase

from msgspec import structs

from ...bus import codec, errors
from ...bus.codec import as_object, is_object
from ...bus.context import LIMITS_VARIABLE
from ...bus.contracts.pipe_files import project_pipe_files, user_pipe_files
from ...bus.contracts.profiles import AS_VARIABLE, DEFAULT_PROFILE
from ...bus.errors import Fault, Refused
from ...bus.rules import KINDS
from ...bus.system.files import read_text
from ...bus.wire import Caller, Profile
from . import document
from .document import Document, Keys, Problem, is_comment, refusal
from .loader import Config
from .model import ProfileEntry

NAME = re.compile(r"\w[\w.-]{0,63}")
_FORMS = "Use SERVER.TOOL, pipe:NAME, fifo:NAME, agent:NAME or job:NAME."
_OWN_TARGETS = ("pipeyard.pipe_read_file", "pipeyard.pipe_analyze_file")
_MISTAKES = (
    (r"[,;|{}]|[.:]\S*\s+\S*[.:]", "Give each pattern a string of its own."),
    (r"[.:]\s|\s[.:]", "Take out the space."),
    (r"^!", "There is no negation. Put it in the other list."),
    (r"^[A-Z]\w*\(.*\)$", f"That is a rule for an agent's own tools, and belongs in its settings. {_FORMS}"),
    (r"[\\^$\[]|\.[+(]|_\.\*", "A rule is no regular expression. It has only *, ? and [abc]."),
    (r"^(?:tools?|servers?|mcp|sessions?|pipes|fifos|agents|jobs):", _FORMS),
)


def caller_for(config: Config, caller: Caller, *, or_default: bool = False) -> Caller:
    """The caller with all that limits it. `config` may be tolerant. Raises Fault for a name that is no profile."""
    env, chosen = config.context.env, config.context.profile
    inherited = _inherited(env.get(LIMITS_VARIABLE, ""))
    bound = [name.strip() for name in env.get(AS_VARIABLE, "").split(",")] if env.get(AS_VARIABLE) else []
    if inherited.profiles or bound:
        _check_named_config(config)
    caller = caller.narrowed(inherited.name, inherited.profiles)
    for name in dict.fromkeys(profile.name for profile in inherited.profiles):
        caller = caller.narrowed("", _definitions(config, name))  # it may have been tightened since
    for name in [*bound, *([] if chosen is None else [chosen])]:
        if all(profile.name != name for profile in caller.profiles):
            caller = caller.narrowed(name, find(config, name))
    if or_default and not caller.profiles:
        caller = caller.narrowed(DEFAULT_PROFILE, _definitions(config, DEFAULT_PROFILE))
    return caller


def find(config: Config, name: str) -> list[Profile]:
    """Raises Fault unless a file in reach defines it. A file that is not trusted can then add limits."""
    found, in_reach = _definitions(config, name), [file.document for file in config.files]
    if not any(profile.file == source.path for profile in found for source in in_reach):
        known = {name for source in in_reach for name in _entries(source)}
        raise errors.unknown("profile", name, known, [*(f.message for f in config.failures), *config.notices])
    return found


def problems_in(source: Document) -> list[Problem]:
    problems: list[Problem] = []
    for name in _entries(source):
        _read(source, name, problems)
    return problems + _repeats(source, None) + _misspellings(source)


def rules_in(source: Document) -> Iterator[tuple[Keys, str]]:
    """Each rule of a good form, with its place."""
    for name in _entries(source):
        profile = _read(source, name, [])
        for key, rules in _lists_of(profile) if profile else ():
            yield from ((("profiles", name, key, n), rule) for n, rule in enumerate(rules) if not _flaw(rule))


def _lists_of(profile: Profile) -> list[tuple[str, tuple[str, ...]]]:
    return [("allow", profile.allow or ()), ("ask", profile.ask), ("deny", profile.deny)]


def _inherited(text: str) -> Caller:
    try:
        return codec.decode(codec.to_bytes(text or "{}"), Caller)
    except ValueError as error:
        message = f"{LIMITS_VARIABLE} is not as Pipeyard set it ({error}). Name a profile in {AS_VARIABLE}."
        raise Refused(errors.INVALID_CONFIG, message) from None


def _check_named_config(config: Config) -> None:
    """A config of a limited caller's own making could give an allowed name to any program."""
    context = config.context
    if not (named := context.named_config):
        return
    nearest = next(filter(os.path.exists, project_pipe_files(context)), None)
    usual = [os.path.realpath(path) for path in (nearest, *user_pipe_files(context)) if path]
    if os.path.realpath(named) not in usual and not config.choices.trusts(os.path.dirname(named)):
        fix = f"The owner can run `pipeyard trust` in {os.path.dirname(named)}."
        message = f"A caller that inherits a profile may not use {named}, whose folder is not trusted. {fix}"
        raise Refused(errors.DENIED, message)


def _sources(config: Config) -> Iterator[Document]:
    """The user's files, the project's whether it is trusted or not, and one that was named in its place."""
    context = config.context
    nearest = next(filter(config.watch, project_pipe_files(context)), None)
    for path in dict.fromkeys([*user_pipe_files(context), nearest, context.named_config]):
        if not (path and config.watch(path)):
            continue
        try:
            yield document.read(path)
        except Fault as fault:
            if _may_hold_profiles(path):
                raise Refused(fault.code, fault.message) from None


def _may_hold_profiles(path: str) -> bool:
    with suppress(Fault):
        return "profiles" in read_text(path)
    return os.path.isfile(path)


def _entries(source: Document) -> dict[str, object]:
    entries = as_object(as_object(source.value).get("profiles"))
    return {name: entry for name, entry in entries.items() if not is_comment(name)}


def _definitions(config: Config, name: str) -> list[Profile]:
    found: list[Profile] = []
    for source in _sources(config):
        problems = _repeats(source, name) + _misspellings(source)
        given = as_object(source.value).get("profiles")
        if given is not None and not is_object(given):
            problems.append(
                source.problem(("profiles",), "Expected an object with a profile under each name.")
            )
        if name in _entries(source) and (profile := _read(source, name, problems)):
            found.append(structs.replace(profile, folder=config.project))
        if problems:
            raise refusal(problems)
    return found


def _repeats(source: Document, name: str | None) -> list[Problem]:
    """JSON lets the last of two equal keys win, which here would drop rules unseen."""
    ours = (keys for keys in source.repeated_keys if keys[0] == "profiles" and not is_comment(str(keys[-1])))
    message = "This key stands twice. Merge the two."
    return [source.problem(keys, message) for keys in ours if name is None or keys[1:2] in ((), (name,))]


def _misspellings(source: Document) -> list[Problem]:
    """Passed over like other unknown keys, one would leave MCP clients without their `default`."""
    keys = (key for key in as_object(source.value) if key.strip().lower() in ("profile", "profiles"))
    return [source.problem((key,), "Write this key as profiles.") for key in keys if key != "profiles"]


def _read(source: Document, name: str, problems: list[Problem]) -> Profile | None:
    keys, noted = ("profiles", name), list[Problem]()
    entry = source.build(ProfileEntry, _entries(source)[name], keys, noted)
    # To pass over a misspelt `deny` would lift a limit.
    problems += (replace(p, message=p.message.replace(", ignored", ""), fatal=True) for p in noted)
    if not NAME.fullmatch(name):
        problems.append(source.problem(keys, "A profile's name is up to 64 letters, digits, dots, - and _."))
    if not entry:
        return None
    allow = None if entry.allow is None else tuple(entry.allow)
    profile = Profile(name, allow, tuple(entry.ask), tuple(entry.deny), source.path)
    for key, rules in _lists_of(profile):
        flaws = ((index, _flaw(rule)) for index, rule in enumerate(rules))
        problems += (source.problem((*keys, key, index), flaw) for index, flaw in flaws if flaw)
    return profile


def _flaw(rule: str) -> str | None:
    if rule != rule.strip() or not rule.isprintable():
        return f"{rule!r} has a space at its edge, or a character that cannot be seen."
    # In brackets any character is meant as it stands, so that every name can be written.
    bare = re.sub(r"\[!?\]?[^\]]*\]", "?", rule)
    if fix := next((fix for mistake, fix in _MISTAKES if re.search(mistake, bare)), None):
        return f"{rule!r} names nothing. {fix}"
    if rule == "*" or (rule not in KINDS and rule.startswith(KINDS)):
        return None
    meant = _from_hosts_name(rule) if "__" in bare.partition(".")[0] else rule
    if meant.startswith("pipeyard.") and not any(fnmatchcase(target, meant) for target in _OWN_TARGETS):
        own = " and ".join(_OWN_TARGETS)
        return f"{rule!r} names nothing. Of our own tools, rules name only {own}. {_FORMS}"
    if meant != rule:
        return f'{rule!r} is how a host names tools. Write "{meant}".'
    if "." in rule.strip("."):
        return None
    found = re.fullmatch(r"([\w *?-]+)(?:[./]([\w*?-]*))?", rule)
    hint = f' Perhaps write "{found[1]}.{found[2] or "*"}".' if found else ""
    return f"{rule!r} names nothing. {_FORMS}{hint}"


def _from_hosts_name(rule: str) -> str:
    """For SERVER__TOOL, with the prefixes that a host gives to its own servers' tools and to ours."""
    name = re.sub(r"^mcp__(pipeyard__(?=.+__))?|\.\*$", "", rule).replace("__", ".", 1)
    return name if "." in name else f"{name}.*"
