"""What a setting outside a server's entry can do to it: switch it off, hide its tools, or give a default."""

from collections.abc import Callable
from dataclasses import dataclass

from ....bus.codec import as_object
from .meanings import Meaning
from .places import Place
from .reading import Reading, Setting, merged

Apply = Callable[[Reading, list[Setting]], None]  # with the key's value in each file, the strongest first


@dataclass(frozen=True)
class Effect:
    text: str  # for the manual
    apply: Apply
    restricts: bool = True  # so a server stays off while the key's file cannot be read


@dataclass(frozen=True)
class Rule:
    keys: tuple[str, ...]  # the way to the setting in each file
    places: tuple[Place, ...]
    effect: Effect
    label: str = ""  # for a rule that takes the whole file, the key that it is about
    holds_moved: bool = False  # it is the list in which `onboard` switches servers off

    @property
    def key(self) -> str:
        return self.label or ".".join(self.keys)


def rule(key: str, places: tuple[Place, ...], effect: Effect) -> Rule:
    return Rule(tuple(key.split(".")), places, effect)


def effect(text: str, *, restricts: bool = True) -> Callable[[Apply], Effect]:
    return lambda apply: Effect(text, apply, restricts)


def strongest(settings: list[Setting]) -> list[Setting]:
    """The settings down to the first trusted one, which overrides the rest."""
    last = next((n for n, setting in enumerate(settings) if setting.trusted()), len(settings))
    return settings[: last + 1]


def default(meaning: Meaning) -> Effect:
    @effect(f"{meaning.text}; for entries without their own", restricts=False)
    def apply(reading: Reading, settings: list[Setting]) -> None:
        for setting in [setting for setting in settings if setting.trusted()][:1]:
            blank = Reading(reading.name, reading.source, reading.cwd, reading.env, reading.raw)
            meaning.apply(blank, setting)
            reading.ours = merged(blank.ours, reading.ours)
            reading.off += blank.off
            reading.notes += blank.notes

    return apply


@effect("Given to local servers, and used for placeholders", restricts=False)
def VARIABLES(reading: Reading, settings: list[Setting]) -> None:
    for setting in reversed(settings):
        if setting.value and setting.trusted():
            reading.variables |= {name: str(value) for name, value in as_object(setting.value).items()}


@effect("The first of these fills the variables that are not set", restricts=False)
def ENV_FILE(reading: Reading, settings: list[Setting]) -> None:
    reading.fallbacks = next((setting.value for setting in settings if setting.trusted()), reading.fallbacks)
