"""Reads a plan as people write it, and names the line of whatever is wrong with it."""

import graphlib
import json
import re
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, structs

from ...bus import codec, errors
from ...bus.codec import Json, as_list, as_object, is_object
from ...bus.contracts.machines import WORD
from ...bus.errors import Fault, Refused
from ...bus.system.durations import seconds_in
from ...bus.system.files import read_text
from ..config.document import Document, Keys, Problem
from .rules.plan import Commands, Expect, Plan, Sandbox, Task

MOST_TASKS = 10_000
_MOST_PROBLEMS = 20
_MOST_PARALLEL, _USUAL_PARALLEL = 100, 3
_LONGEST_NAME = 100
_LONGEST_TIME = 1e8
_UNITS = {"h": "hours?|hrs?", "m": "minutes?|mins?", "s": "seconds?|secs?", "d": "days?"}
_NO_REVIEWER = "These are instructions for a reviewer. Name one with `reviewer`."
_NO_BREAK, _RETYPE = "\xa0", "This holds a no-break space, as pasted text often does. Type it anew."
_Count = Annotated[int, Meta(ge=1, le=10**12)]


class _Shared(Struct, kw_only=True):
    """What a plan may say for all its tasks, and a task for itself."""

    agent: str | UnsetType = UNSET
    model: str | UnsetType = UNSET
    profile: str | UnsetType = UNSET
    setup: str | UnsetType = UNSET
    check: str | UnsetType = UNSET
    reviewer: str | UnsetType = UNSET
    review: str | UnsetType = UNSET
    attempts: _Count | UnsetType = UNSET
    protect: list[str] | str | UnsetType = UNSET
    max_time: str | float | UnsetType = UNSET
    token_budget: _Count | UnsetType = UNSET
    sandbox: Sandbox | UnsetType = UNSET


class _TaskEntry(_Shared, kw_only=True):
    prompt: str = ""
    needs: list[str] | str = ""
    expect: Expect = "commit"
    on: str = ""


class _PlanEntry(_Shared, kw_only=True):
    base: str | None = None
    into: str | None = None
    parallel: Annotated[int, Meta(ge=1, le=_MOST_PARALLEL)] | None = None
    after: str = ""
    keep_env: bool = True
    max_away: str | float = "10m"


class PlanFile:
    """Its methods raise Fault."""

    def __init__(self, source: str | Json, *, many_machines: bool = False) -> None:
        """A file's path, or the plan as data."""
        self._is_data, self._many_machines = not isinstance(source, str), many_machines
        if isinstance(source, str):
            self._document = _parsed(source)
        else:
            self._document = Document("the plan", json.dumps(source))
        self._problems: list[Problem] = []
        self.plan = self._plan()

    def refuse(self, key: str, message: str, task: str | None = None) -> Fault:
        """For what is found later. It names the task's line if that has the key, and else the plan's."""
        own = as_object(as_object(self._document.value.get("tasks")).get(task or ""))
        self._note(("tasks", task or "", key) if key in own else (key,), message)
        return self._refusal()

    def _note(self, keys: Keys, message: str) -> None:
        problem = self._document.problem(keys, message)
        is_nowhere = self._is_data or not keys or keys[0] not in self._document.value
        self._problems.append(Problem(problem.file, 0, problem.key, message) if is_nowhere else problem)

    def _refusal(self) -> Fault:
        problems = sorted(dict.fromkeys(self._problems), key=lambda problem: problem.line)
        more = [f"There are {len(problems) - _MOST_PROBLEMS:,} more."] * (len(problems) > _MOST_PROBLEMS)
        return Refused(errors.INVALID_CONFIG, "\n".join([*map(str, problems[:_MOST_PROBLEMS]), *more]))

    def _plan(self) -> Plan:
        whole = self._document.value
        if not is_object(whole):
            raise Refused(errors.INVALID_CONFIG, f"{self._document.path}: Expected an object.")
        written = whole.get("tasks")
        if len(as_object(written)) > MOST_TASKS:
            self._note(
                (), f"It has {len(whole['tasks']):,} tasks, and a plan may have {MOST_TASKS:,}. Split it."
            )
            raise self._refusal()
        entry = _PlanEntry(
            **self._values(_PlanEntry, {key: whole[key] for key in whole if key != "tasks"}, ())
        )
        if not as_object(written):
            self._note(
                ("tasks",) if written else (),
                "A plan needs a table [tasks.NAME] for each task, with a prompt.",
            )
        usual = self._shared(entry, Task(name="", prompt=""), ())
        tasks = {name: self._task(name, value, usual) for name, value in as_object(written).items()}
        if usual.review and not any(task.reviewer for task in tasks.values()):
            self._note(("review",), _NO_REVIEWER)
        max_away = self._seconds(entry.max_away, ("max_away",))
        order = self._order(tasks)
        if self._problems:
            raise self._refusal()
        return Plan(
            tasks=tasks,
            order=order,
            base=entry.base,
            into=entry.into,
            # Many machines set the bound themselves, with their slots.
            parallel=entry.parallel or (_MOST_PARALLEL if self._many_machines else _USUAL_PARALLEL),
            after=entry.after.strip(),
            keep_env=entry.keep_env,
            commands=usual.commands,
            max_time=usual.max_time,
            token_budget=usual.token_budget,
            many_machines=self._many_machines,
            max_away=max_away,
        )

    def _values(self, kind: type[Struct], given: Json, keys: Keys) -> Json:
        """Those that are right. An unknown key is an error, as a misspelt `check` would check nothing."""
        types, values = _TYPES[kind], dict[str, Any]()
        for key, value in given.items():
            if key not in types:
                self._note((*keys, key), _about_unknown(key, value, kind))
            elif value is not None:
                try:
                    values[key] = msgspec.convert(value, types[key], strict=False)
                except msgspec.ValidationError as error:
                    self._note((*keys, key), f"{_EXPECTED.get(key) or str(error).replace('`', '')}.")
                if isinstance(value, str) and ("\0" in value or codec.well_formed(value)[0] != value):
                    self._note((*keys, key), "This holds a character that is no text.")
                if key in ("setup", "check", "after", "protect") and _NO_BREAK in "".join(
                    map(str, as_list(value) or [value])
                ):
                    self._note((*keys, key), _RETYPE)
        return values

    def _shared(self, entry: _Shared, usual: Task, keys: Keys) -> Task:
        given = {
            key: value for key in _Shared.__struct_fields__ if (value := getattr(entry, key)) is not UNSET
        }
        if "max_time" in given:
            given["max_time"] = self._seconds(given["max_time"], (*keys, "max_time"))
        if "protect" in given:
            given["protect"] = tuple(path.strip() for path in _several(given["protect"]))
            if any(re.search(r"(^|/)\.\.(/|$)|^[!~]|^\.?/*$|[\0{\\]", path) for path in given["protect"]):
                rule = "Expected paths from the repository's root, with no pattern but *, ** and ?."
                self._note((*keys, "protect"), rule)
        if given.get("agent", usual.agent) != usual.agent:  # a model is one of its own kind's
            given.setdefault("model", None)
        given |= {key: given[key] or None for key in ("model", "profile") if key in given}
        commands = {key: given.pop(key).strip() for key in Commands.__struct_fields__ if key in given}
        return structs.replace(usual, commands=structs.replace(usual.commands, **commands), **given)

    def _seconds(self, given: str | float, keys: Keys) -> float | None:
        text = "".join(str(given).lower().split())
        if text == "none":
            return None
        for unit, words in _UNITS.items():
            text = re.sub(rf"(?<=\d)({words})(?![a-z])", unit, text)
        seconds = seconds_in(text) or seconds_in(f"{text}s")
        if not seconds or seconds > _LONGEST_TIME:
            self._note(keys, f"{_EXPECTED[str(keys[-1])]}.")
        return seconds

    def _task(self, name: str, value: object, usual: Task) -> Task:
        keys = ("tasks", name)
        if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
            self._note(keys, f"A task's name must be 1 to {_LONGEST_NAME} printable characters.")
        entry = _TaskEntry(**self._values(_TaskEntry, as_object(value), keys))
        if not entry.prompt.strip() and isinstance(as_object(value).get("prompt", ""), str | None):
            self._note(
                keys, "A task needs a prompt." if is_object(value) else "Expected a table with a prompt."
            )
        if entry.on and not self._many_machines:
            self._note(
                (*keys, "on"), "This names a machine, and without --temporal a job runs on this one alone."
            )
        elif entry.on and not re.match(WORD, entry.on):
            self._note((*keys, "on"), "Expected one machine's name, or one label.")
        task = self._shared(entry, structs.replace(usual, token_budget=None), keys)
        if entry.expect == "answer":
            for key in ("check", "reviewer"):
                if getattr(entry, key):
                    self._note((*keys, key), "A task that gives an answer has no commit to judge.")
            task = structs.replace(task, commands=structs.replace(task.commands, check=""), reviewer="")
        elif entry.review and not task.reviewer:
            self._note((*keys, "review"), _NO_REVIEWER)
        needs = _several(entry.needs)
        return structs.replace(
            task, name=name, prompt=entry.prompt, needs=needs, expect=entry.expect, on=entry.on
        )

    def _order(self, tasks: dict[str, Task]) -> tuple[str, ...]:
        for name, task in tasks.items():
            for need in task.needs:
                if need not in tasks and len(self._problems) <= _MOST_PROBLEMS:
                    self._note(
                        ("tasks", name, "needs"),
                        f"There is no task {need!r}.{errors.suggestion(need, tasks)}",
                    )
        if self._problems:
            return ()
        try:
            ordered = list(
                graphlib.TopologicalSorter({name: task.needs for name, task in tasks.items()}).static_order()
            )
        except graphlib.CycleError as error:
            cycle: list[str] = error.args[1][::-1]
            shown = cycle if len(cycle) <= _MOST_PROBLEMS else [*cycle[: _MOST_PROBLEMS - 2], "…", cycle[-1]]
            self._note(
                ("tasks", cycle[0], "needs"), f"These need each other in a cycle: {' -> '.join(shown)}."
            )
            return ()
        behind = dict.fromkeys(tasks, 0)
        for name in reversed(ordered):
            for need in tasks[name].needs:
                behind[need] = max(behind[need], behind[name] + 1)
        return tuple(sorted(tasks, key=lambda name: -behind[name]))


_TYPES: dict[type[Struct], dict[str, Any]] = {
    kind: {field.name: field.type for field in structs.fields(kind)} for kind in (_PlanEntry, _TaskEntry)
}
_EXPECTED = {
    "max_time": 'Expected a time like "90m" or "2h", or "none"',
    "max_away": 'Expected a time like "10m", or "none"',
    "on": "Expected one machine's name, or one label",
    "token_budget": "Expected a whole number of tokens, such as 500_000",
    "attempts": "Expected a whole number from 1",
    "parallel": "Expected a whole number from 1 to 100",
    "sandbox": 'Expected "auto", "workspace" or "off"',
    "expect": 'Expected "commit" or "answer"',
    "check": "Expected one shell command, as a string. Join several with &&",
    "setup": "Expected one shell command, as a string. Join several with &&",
}
_OTHER_WORDS = {
    "depends_on": "needs",
    "depends": "needs",
    "deps": "needs",
    "timeout": "max_time",
    "test": "check",
}


def _parsed(path: str) -> Document:
    text = read_text(path, "MAX_PLAN_BYTES")
    try:
        return Document(path, text, is_toml=not path.lower().endswith(".json"))
    except Fault as fault:
        if not (found := re.search(r"at line (\d+)", fault.message)):
            raise
        line = text.split("\n")[int(found[1]) - 1]
        message = f"{path}:{found[1]}{fault.message.removeprefix(path)} {_about_syntax(line)}"
        raise Fault(fault.code, message.strip()) from None


def _about_syntax(line: str) -> str:
    if line.startswith("```"):
        return "Take out the lines of backticks."
    if _NO_BREAK in line:
        return _RETYPE
    is_bare = re.fullmatch(r"""\s*[\w-]+\s*=\s*\[?\s*[^"'\s\[{].*""", line)
    return 'Put text between straight quotes, as in max_time = "90m".' if is_bare else ""


def _about_unknown(key: str, value: object, kind: type[Struct]) -> str:
    if kind is _TaskEntry and key in _TYPES[_PlanEntry]:
        order = " For the order of tasks, use `needs`." * (key == "after")
        return f"This is for the whole plan, so it stands above the first [tasks.NAME].{order}"
    if kind is _PlanEntry and key in _TYPES[_TaskEntry]:
        return "This is for one task, so it stands under a [tasks.NAME]."
    if kind is _TaskEntry and "prompt" in as_object(value):
        return 'A name with a dot needs quotes, as in [tasks."v1.2"].'
    known = [*_TYPES[kind], *["tasks"] * (kind is _PlanEntry)]
    hint = errors.suggestion(_OTHER_WORDS.get(key, key.lower()), known)
    return "Unknown key." + (hint or f" There are: {', '.join(sorted(known))}.")


def _several(given: list[str] | str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([given] * bool(given) if isinstance(given, str) else given))
