"""Walks a pipe: conditions, branches, and the nodes themselves."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct, structs

from ...bus import codec, errors, rules
from ...bus.aclient import AsyncClient
from ...bus.codec import Json, as_list, as_object, is_list, is_object
from ...bus.contracts import approvals, script
from ...bus.contracts.confinement import Confinement
from ...bus.contracts.pipe import Handoff, Run
from ...bus.errors import Fault
from ...bus.system.alarms import time_limit
from ...bus.system.files import read_text
from ...bus.system.spool import Spool
from ..config import guard, placeholders, programs, servers
from ..config.loader import Config
from ..config.model import Node, Pipe, targets
from ..config.pipefile import CONDITION
from ..config.programs import Mandate
from ..distill.options import fitting
from ..mcp import calling
from ..mcp.tool_arguments import typed_variables
from ..runtime.offload import Offload
from ..runtime.secrets import MaskedTail, Redactor
from . import distilling, record
from .chain import Chain, Stage, StageFailed

_MAX_STEPS = 100
_MAX_DEPTH = 8
_CONTAINS_WINDOW = 300
_SHOWN_CHARACTERS = 1 << 20  # of the input of a pipe that waits for approval
_REPLY_SECONDS = 0.5
_JSON_SPEEDUP = 8  # JSON is parsed that much faster than text is distilled


class _NodeFailure(Fault):
    """A fault that says in which pipe and node it arose."""


@dataclass
class Setting:
    """What the pipes of one request share. Whoever makes it closes its spools."""

    bus: AsyncClient
    offload: Offload
    config: Config
    request: Run
    remaining: Callable[[], float]
    say: Callable[[str], None]
    handoff: Handoff | None = None  # whose task, focus and budget its `distill` nodes take
    confinement: Confinement | None = None  # of the caller, and so of every program that runs for it
    spools: list[Spool] = field(default_factory=list[Spool])
    refs: list[str] = field(default_factory=list[str])
    distilled: bool = False  # a `distill` node has run, with the request's own budget and focus
    began: bool = False  # a node has started, so the request may have had an effect

    def spool(self, data: bytes = b"") -> Spool:
        self.spools.append(Spool(data))
        return self.spools[-1]


class Walk:
    def __init__(self, setting: Setting, pipe: Pipe, *, depth: int = 0, literal: bool = False) -> None:
        """With `literal`, placeholders are not filled: a model's text must not read the environment."""
        self._setting, self._pipe, self._depth, self._literal = setting, pipe, depth, literal
        self._config, request = setting.config, setting.request
        if self._config.context.model and not depth:
            guard.variables(self._config, pipe, request.vars)
        defaults = {name: "" if value is None else str(value) for name, value in pipe.vars.items()}
        self._policy = setting.confinement and setting.confinement.policy
        if setting.confinement:
            self._folder, self._env = (
                self._config.context.cwd,
                defaults | setting.confinement.env | request.vars,
            )
        else:
            env = defaults | self._config.env | request.vars
            self._folder, self._env = self._config.workplace(self._config.context.cwd, env)
        for name, default in defaults.items():
            if not default and not self._env[name]:
                fix = f"Pass --var {name}=VALUE, or set it in the environment."
                raise Fault(errors.NODE_FAILED, f"The pipe {pipe.name} needs the variable {name}. {fix}")
        self._variables = {name: self._env[name] for name in (*defaults, *request.vars)}
        self._env |= {
            "CPP_RUNNING_IN_PIPE": "true",
            "CPP_PIPE_NAME": pipe.name,
            "SIFT_TOOL_NAME": request.tool,
        }
        self._env |= {"SIFT_AGENT_LABEL": request.agent} if request.agent else {}
        self._timeout = servers.milliseconds(self._env, "PIPE_NODE_TIMEOUT_MS", 30)
        manifest = None if depth else request.manifest
        self._record = record.Record(pipe, self._env, request.tool, manifest, request.verbose, setting.say)

    async def run(self, data: Spool) -> Spool:
        output = None
        if rules.current_profiles():
            await self._admit(data)
        try:
            output = await self._walk(data)
            return output
        finally:
            self._record.finish(self._config, self._variables, output)

    async def _admit(self, data: Spool) -> None:
        """A built-in pipe needs no permission unless it is named, nor does a dynamic one unless it runs programs."""
        setting, pipe, request = self._setting, self._pipe, self._setting.request
        entry = self._config.pipes.get(pipe.name)
        is_known = entry and entry.pipe is pipe and (entry.document or pipe.name == request.pipe)
        if is_known or any(map(programs.is_process, pipe.all_nodes)):
            shown: Json = {"input": data.head(_SHOWN_CHARACTERS), "characters": data.characters()}
            if is_known:
                reach = self._config.reach_of(pipe)
                shown |= {"vars": request.vars, "pipes": {p.name: _as_written(p) for p in reach}}
            else:
                shown["nodes"] = request.nodes
            if setting.handoff:
                shown["handoff"] = {"to": setting.handoff.to, "task": setting.handoff.task}
            await approvals.admit(
                setting.bus, rules.named_target("pipe", pipe.name), shown, setting.remaining()
            )

    async def _walk(self, data: Spool) -> Spool:
        places, source = targets(self._pipe), data
        nodes, index = self._pipe.nodes, 0
        for _ in range(_MAX_STEPS + len(nodes)):
            if index >= len(nodes):
                return data
            if not await self._holds(nodes[index].condition, data):
                index += 1
                continue
            group = self._group(nodes, index)
            node, index = group[-1], index + len(group)
            self._record.entering(node, data)
            try:
                output, target = await self._step(group, data)
                await count_characters(output)
            except Fault as fault:
                self._record.left(node, fault)
                if not node.optional:
                    raise
                self._setting.say(f"warning: an optional node was passed over. {fault.message}")
                continue
            if output is not data and data is not source:
                data.close()
            data = output
            if target and target not in places:
                if target != "end":
                    self._setting.say(
                        f"warning: {node.label} leads to {target!r}, which is no node, so the pipe ends."
                    )
                return data
            if target:
                nodes, index = places[target]
        raise Fault(
            errors.NODE_FAILED, f"The pipe {self._pipe.name} took over {_MAX_STEPS} steps. Is there a loop?"
        )

    async def _holds(self, condition: str | None, data: Spool) -> bool:
        if not condition:
            return True
        if not (match := CONDITION.fullmatch(condition.strip())):
            return True  # the warning came with the pipe
        if match["size"]:
            return (
                data.characters() > int(match["size"])
                if match["sign"] == ">"
                else data.characters() < int(match["size"])
            )
        if match["text"] is not None:
            return match["text"].strip().strip("'\"") in data.head(_CONTAINS_WINDOW)
        if match["path"]:
            path = self._config.context.path(match["path"].strip().strip("'\""))
            return os.path.exists(path) == (match["state"] == "exists")
        data.check_size("is_json")
        return await self._setting.offload.run(data.size // _JSON_SPEEDUP, _is_json, data)

    def _group(self, nodes: list[Node], index: int) -> list[Node]:
        """The nodes from here that can stream into each other, as none needs its whole input or verdict first."""

        def plain(node: Node) -> bool:
            if not programs.is_process(node) or node.optional or node.branches:
                return False
            try:
                return not isinstance(self._locate(node), Mandate)
            except Fault:
                return False

        group = [nodes[index]]
        if not self._record.wanted and index + 1 < len(nodes) and plain(group[0]):
            for node in nodes[index + 1 :]:
                if group[-1].next or node.condition or node.tee or not plain(node):
                    break
                group.append(node)
        return group

    def _fill(self, value: Any) -> Any:
        if isinstance(value, str) and not self._literal:
            return placeholders.node(value, placeholders.Scope(self._config.context, self._env, ""))
        if is_object(value):
            return {key: self._fill(member) for key, member in as_object(value).items()}
        return [self._fill(item) for item in as_list(value)] if is_list(value) else value

    def _locate(self, node: Node) -> list[str] | Mandate:
        return programs.locate(self._config, node, self._fill(node.cmd), self._env)

    def _failure(self, node: Node, cause: str, code: str = errors.NODE_FAILED) -> Fault:
        if self._config.is_foreign and programs.is_process(node):
            cause += f"\n{self._config.kept_outside}"
        return _NodeFailure(code, f"In the pipe {self._pipe.name}, the node {node.label} {cause}")

    async def _step(self, group: list[Node], data: Spool) -> tuple[Spool, str | None]:
        """The output of the nodes, and where to go from there."""
        node, timeout = group[0], group[0].timeout or self._timeout
        try:
            if node.tee:
                await self._tee(node, data)
            if programs.is_process(node):
                if not isinstance(program := self._locate(node), Mandate):
                    return await self._run_processes(group, data)
                output = self._mandate(node, program, data)
            else:
                # Named pipes and built-in nodes end by themselves, so only a timeout that was asked for applies.
                most = (None if _asks(node) else timeout) if node.type == "mcp" else node.timeout
                async with time_limit(most):
                    output = await self._run_inside(node, data, timeout)
        except TimeoutError:
            raise self._failure(
                node, f"did not finish within its timeout of {timeout:g} s.", errors.DEADLINE
            ) from None
        except _NodeFailure:
            raise  # it names its node already
        except Fault as fault:
            is_denial = fault.code == errors.DENIED and rules.current_profiles()
            kept = is_denial or fault.code in (errors.OUTCOME_UNKNOWN, errors.DEADLINE)
            code = fault.code if kept else errors.NODE_FAILED
            raise self._failure(node, f"failed. {fault.message}", code) from None
        self._record.left(node, output)
        return output, node.next

    async def _tee(self, node: Node, data: Spool) -> None:
        self._setting.began = True
        try:
            await asyncio.to_thread(record.tee, self._config, node, data, self._setting.request.tool)
        except Fault as fault:
            self._setting.say(f"warning: the node {node.label} {fault.message}")

    def _mandate(self, node: Node, mandate: Mandate, data: Spool) -> Spool:
        if self._policy:  # it may be a link of the session's making
            raise Fault(errors.DENIED, "No mandate's file is read for a session in a sandbox.")
        text = f"--- [Context-Pipe: Mandate ({node.cmd})] ---\n{read_text(mandate.path)}\n\n[Content]\n"
        output = self._setting.spool(codec.to_bytes(text))
        for chunk in data.chunks():
            output.write(chunk)
        return output

    async def _run_processes(self, group: list[Node], data: Spool) -> tuple[Spool, str | None]:
        stages: list[Stage] = []
        for node in group:
            try:
                argv = [*as_list(self._locate(node)), *map(str, self._fill(node.args))]
            except Fault as fault:
                raise self._failure(node, f"failed. {fault.message}") from None
            judges = node.type == "validator" and node.branches
            ok_codes, stderr = (
                None if judges else node.ok_exit_codes,
                MaskedTail(Redactor.of(self._env, argv)),
            )
            stages.append(Stage(argv, node.timeout or self._timeout, ok_codes, stderr))
        node, last, output = group[-1], stages[-1], self._setting.spool()
        self._setting.began = True
        try:
            await Chain(stages, self._folder, self._env, self._policy).run(data, output)
        except StageFailed as failed:
            code = errors.DEADLINE if failed.timed_out else errors.NODE_FAILED
            raise self._failure(group[failed.position], str(failed), code) from None
        if last.ok_codes is not None:
            self._record.left(node, output)
            return output, node.next
        branch = node.branches.get(str(last.status), node.branches.get("default"))
        if branch is None:
            raise self._failure(
                node, f"exited with status {last.status}, for which it has no branch. {last.stderr}"
            )
        output = output if output.size else data
        self._record.left(node, output, validatorExitCode=last.status, branch=branch)
        return output, branch

    async def _run_inside(self, node: Node, data: Spool, timeout: float) -> Spool:
        setting, arguments = self._setting, as_object(self._fill(node.args))
        if node.type == "pipe":
            if self._depth >= _MAX_DEPTH:
                raise Fault(
                    errors.NODE_FAILED, f"Pipes call each other over {_MAX_DEPTH} deep. Is there a loop?"
                )
            return await Walk(setting, self._config.pipe(self._fill(node.cmd)), depth=self._depth + 1).run(
                data
            )
        if node.type == "builtin":
            programs.check_builtin(node)
            if node.cmd != "distill":
                wanted = script.Filter([node.cmd, *map(str, self._fill(node.args))], node.ok_exit_codes)
                order = script.FILTER(wanted, blob=data.read(node.cmd), timeout=setting.remaining())
                return setting.spool((await setting.bus.ask(order)).blob)
            options, setting.distilled = fitting(arguments, setting.handoff), True
            if not (shortened := await distilling.shorten(setting.offload, data, options)):
                return setting.spool(data.read("distill"))
            setting.refs.append(shortened[1])
            return setting.spool(shortened[0])
        return setting.spool(codec.to_bytes(await self._call_tool(node, arguments, data, timeout)))

    async def _call_tool(self, node: Node, arguments: Json, data: Spool, timeout: float) -> str:
        setting, context = self._setting, self._config.context
        server = servers.find(self._config, node.server, self._config.env | self._variables)
        timeout = min(timeout, setting.remaining()) + 1
        if _asks(node):  # a person takes longer than a node may
            timeout = max(0, setting.remaining() - _REPLY_SECONDS)
        # A variable is text, so only the schema can say that "${N}" stands for a number.
        if arguments != (written := as_object(node.args)):
            tool = await calling.find_tool(setting.bus, server, node.tool, timeout, arguments)
            arguments = typed_variables(tool, written, arguments)
        if node.input_key:
            arguments = {node.input_key: codec.input_text(data.read(node.label), node.label)} | arguments
        began, setting.began = setting.began, True
        try:
            return await calling.call_tool(
                setting.bus, context, server, node.tool, arguments, timeout, setting.say
            )
        except Fault as fault:
            setting.began = began or not (fault.untouched and fault.code == errors.DENIED)
            raise


def _as_written(value: object) -> object:
    """A part of a config, without the keys that have their defaults."""
    if isinstance(value, Struct):
        defaults = {
            f.name: f.default_factory() if callable(f.default_factory) else f.default
            for f in structs.fields(value)
        }
        value = {key: member for key, member in structs.asdict(value).items() if member != defaults[key]}
    if is_object(value):
        return {key: _as_written(member) for key, member in value.items()}
    return list(map(_as_written, value)) if is_list(value) else value


def _asks(node: Node) -> bool:
    return rules.ruling(rules.current_profiles(), rules.tool_target(node.server, node.tool)).verdict == "ask"


async def count_characters(data: Spool) -> None:
    """So that asking for them later holds up nobody."""
    for _ in data.counting():
        await asyncio.sleep(0)


def _is_json(data: bytes) -> bool:
    try:
        codec.loads(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError:
        return False
    return True
