"""A plan as it is stored: checked, and with every default filled in."""

from typing import Literal

from msgspec import Struct

Sandbox = Literal["auto", "workspace", "off"]
Expect = Literal["commit", "answer"]


class Commands(Struct, frozen=True, omit_defaults=True):
    """How a commit is judged."""

    setup: str = ""
    check: str = ""
    sandbox: Sandbox = "auto"


class Task(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    prompt: str
    needs: tuple[str, ...] = ()
    expect: Expect = "commit"
    agent: str = "pi"
    model: str | None = None
    profile: str | None = None
    commands: Commands = Commands()
    reviewer: str = ""
    review: str = ""
    attempts: int = 3
    protect: tuple[str, ...] = ()
    max_time: float | None = 7200
    token_budget: int | None = None
    on: str = ""  # a machine's name or label


class Plan(Struct, frozen=True, kw_only=True, omit_defaults=True):
    tasks: dict[str, Task]  # as they were written
    # Those with the longest chain behind them first, and so each after all that it needs.
    order: tuple[str, ...]
    base: str | None = None
    into: str | None = None
    parallel: int = 3
    after: str = ""
    keep_env: bool = True
    commands: Commands = Commands()
    max_time: float | None = 7200
    token_budget: int | None = None
    many_machines: bool = False
    max_away: float | None = 600  # seconds, after which a machine loses its work
