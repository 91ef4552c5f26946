"""The `agents` of pipes.json. People copy a server's entry for one, so it is read as that would be."""

import os
from dataclasses import dataclass

from ...bus.codec import as_object
from ...bus.errors import INVALID_CONFIG, Fault, Refused
from . import placeholders
from .document import Document, Problem, is_comment, read_env_file, refusal
from .loader import Config
from .model import AgentEntry, word_of, words_of

_HOSTS_SPELLINGS = {"environment": "env", "envFile": "env_file"}


@dataclass(frozen=True)
class Program:
    command: list[str]
    env: dict[str, str]
    unset: tuple[str, ...]


def declared(config: Config) -> dict[str, Document]:
    """The file that holds each. A bad entry spoils only itself, so none is read until it is needed."""
    files = (file for file in reversed(config.files) if any(file.settings is own for own in config.settings))
    documents = (file.document for file in files)
    return {name: d for d in documents for name in _table(d) if not is_comment(name)}


def entry_in(document: Document, name: str, problems: list[Problem]) -> AgentEntry | None:
    raw = _table(document)[name]
    spelt = {_HOSTS_SPELLINGS.get(key, key): value for key, value in as_object(raw).items()}
    return document.build(AgentEntry, spelt or raw, ("agents", name), problems)


def program_of(config: Config, document: Document, name: str) -> Program:
    """Raises Refused, with the file and the line."""
    problems: list[Problem] = []
    if not (entry := entry_in(document, name, problems)):
        raise refusal(problems)
    try:
        return _program(config, entry)
    except Fault as fault:
        raise refusal([document.problem(("agents", name), fault.message)]) from None


def _table(document: Document) -> dict[str, object]:
    return as_object(as_object(document.value).get("agents"))


def _program(config: Config, entry: AgentEntry) -> Program:
    context, scope = config.context, placeholders.Scope(config.context, config.env, config.project)

    def expand(text: str) -> str:
        filled = placeholders.shell(text, scope)
        return context.path(filled) if filled.startswith("~/") else filled

    def path(text: str) -> str:
        if not os.path.isabs(filled := expand(text)) and config.is_foreign:
            cause = f"{text!r} leads into {config.project}, which is not trusted."
            raise Refused(INVALID_CONFIG, f"{cause} Run `pipeyard trust` there to allow that.")
        return context.path(filled, config.project)

    if entry.disabled or not entry.enabled:
        raise Refused(INVALID_CONFIG, "It is switched off.")
    if not (command := words_of(entry.command)):
        raise Refused(INVALID_CONFIG, "An agent needs a command.")
    program, *arguments = map(expand, [*command, *words_of(entry.args)])
    folder = path(entry.cwd) if entry.cwd else config.project
    if entry.cwd:  # an agent runs in its session's folder, so this one only says where its files are
        files = {word: os.path.join(folder, word) for word in arguments if "." in word or os.sep in word}
        arguments = [files[word] if os.path.isfile(files.get(word, "")) else word for word in arguments]
    env = read_env_file(path(entry.env_file)) if entry.env_file else {}
    env |= {key: placeholders.shell(word_of(value), scope) for key, value in entry.env.items()}
    unset = tuple(key for key, value in entry.env.items() if value is None)
    return Program(
        [context.path(program, folder) if os.sep in program else program, *arguments],
        {key: value for key, value in env.items() if key not in unset},
        unset,
    )
