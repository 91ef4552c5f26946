"""Settings that switch whole servers off."""

import re
from collections.abc import Callable
from typing import Any

from ....bus.codec import as_list, as_object, is_list
from ....bus.contracts.tool_bans import fits
from .meanings import truth
from .reading import Reading, Setting, lookup, names_in
from .rules import Effect, effect, strongest

_UNREADABLE = "restricts servers in a way that cannot be understood"


def _listing(reading: Reading, setting: Setting, *, wanted: bool, what: str) -> None:
    if (names := names_in(setting.value)) is None:
        reading.switch_off(setting, _UNREADABLE)
    elif any(fits(reading.name.lower().strip(), name.lower().strip()) for name in names) != wanted:
        reading.switch_off(setting, what)


@effect("The servers that any file lists are off")
def OFF_IF_LISTED(reading: Reading, settings: list[Setting]) -> None:
    for setting in settings:
        _listing(reading, setting, wanted=False, what="lists it")


@effect("A server is off unless every such list has it")
def OFF_UNLESS_LISTED(reading: Reading, settings: list[Setting]) -> None:
    for setting in settings:
        _listing(reading, setting, wanted=True, what="does not list it")


def for_projects(inner: Effect, text: str) -> Effect:
    def apply(reading: Reading, settings: list[Setting]) -> None:
        if reading.source.scope in ("project", "home"):
            inner.apply(reading, settings)

    return Effect(text, apply)


def off_if(*values: object) -> Effect:
    @effect(f"{' or '.join(f'`{value}`'.lower() for value in values)} switches the host's servers off")
    def apply(reading: Reading, settings: list[Setting]) -> None:
        for setting in strongest(settings):
            if str(setting.value).lower() in [str(value).lower() for value in values]:
                reading.switch_off(setting, "switches its host's servers off")

    return apply


def sandboxed_if(is_on: Callable[[Any], object]) -> Effect:
    @effect("Local servers are off until enabled, since the host would run them in its sandbox")
    def apply(reading: Reading, settings: list[Setting]) -> None:
        for setting in strongest(settings):
            if is_on(setting.value) and not reading.is_remote:
                reading.switch_off(setting, "runs it in a sandbox, which Pipeyard cannot do")

    return apply


def _expanded(text: object, env: dict[str, str]) -> str:
    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", lambda m: env.get(m[1]) or m[2] or m[0], str(text))


def _address_fits(url: str, pattern: str) -> bool:
    def parts(address: str) -> tuple[str, str]:
        found = re.fullmatch(r"((?:[^/]*://)?)(?:[^/?#]*@)?([^/?#]*)(.*)", address.strip(), re.DOTALL)
        assert found
        origin = re.sub(r"\.(?=:|$)", "", found[1] + found[2]).lower()
        return re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", origin), found[3]

    (origin, path), (wanted_origin, wanted_path) = parts(url), parts(pattern)
    same_origin = fits(origin, wanted_origin) or fits(origin, wanted_origin.removesuffix(":*"))
    return same_origin and fits(path or "/", wanted_path or "*")


def _matches(reading: Reading, item: object) -> bool:
    """Whether an item of Claude Code's or Copilot's lists of servers is this one."""
    wanted, env, ours = as_object(item), reading.variables | reading.env, reading.ours
    if "serverUrl" in wanted:
        url, pattern = (_expanded(text, env) for text in (ours.get("url"), wanted["serverUrl"]))
        return reading.is_remote and _address_fits(url, pattern)
    if "serverCommand" in wanted:
        words = [_expanded(word, env) for word in (*as_list(ours.get("command")), *as_list(ours.get("args")))]
        return bool(words) and words == [_expanded(word, env) for word in as_list(wanted["serverCommand"])]
    return wanted.get("serverName", item) == reading.name


@effect("A server that any file lists by name, command or URL is off")
def DENY_LIST(reading: Reading, settings: list[Setting]) -> None:
    for setting in settings:
        items = setting.value if is_list(setting.value) else [setting.value]
        if any(_matches(reading, item) for item in items):
            reading.switch_off(setting, "lists it")


def _check_allowed(reading: Reading, settings: list[Setting]) -> None:
    launch = [reading.raw.get(key) for key in ("command", "args", "url", "headers")]
    if reading.source.scope == "managed" and "${" not in str(launch):
        return  # the administrator's own, unless a user's variable can change what it runs
    widening = [setting for setting in settings if setting.trusted()] or settings
    items = [item for setting in widening for item in as_list(setting.value)]
    # A name is anyone's to choose, so it counts only where the list pins no server of this kind.
    pin = "serverUrl" if reading.is_remote else "serverCommand"
    pinned = [item for item in items if pin in as_object(item)]
    if settings and not any(_matches(reading, item) for item in pinned or items):
        reading.switch_off(widening[0], "does not list it")


ALLOW_LIST = Effect("A server is off unless some file lists it by name, command or URL", _check_allowed)


@effect("With this, only the administrator's `allowedMcpServers` counts")
def MANAGED_ALLOW_LIST(reading: Reading, settings: list[Setting]) -> None:
    def values(key: str) -> list[Setting]:
        found = ((setting.source, as_object(setting.value).get(key)) for setting in settings)
        return [Setting(key, value, source) for source, value in found if value is not None]

    if any(truth(setting.value) is not False for setting in values("allowManagedMcpServersOnly")):
        _check_allowed(reading, values("allowedMcpServers"))


@effect("While this file exists, all other servers of the host are off")
def EXCLUSIVE(reading: Reading, settings: list[Setting]) -> None:
    if reading.source.scope != "managed":
        reading.switch_off(Setting("mcpServers", None, settings[0].source), "allows no other servers")


@effect("`true`, or a list with `mcp`, switches off all but the administrator's servers")
def PLUGINS_ONLY(reading: Reading, settings: list[Setting]) -> None:
    for setting in settings:
        if (setting.value is True or "mcp" in as_list(setting.value)) and reading.source.scope != "managed":
            reading.switch_off(setting, "allows only the servers of plugins")


def _value_fits(value: object, wanted: object) -> bool:
    matcher = as_object(wanted)
    if matcher.get("match") == "regex":
        try:
            return bool(re.fullmatch(str(matcher.get("expression")), str(value)))
        except re.error:
            return False
    if matcher.get("match") == "prefix":
        return str(value).startswith(str(matcher.get("value")))
    return value == matcher.get("value", wanted)


@effect("A server is off unless its name is there with a matching `identity`")
def CODEX_REQUIREMENTS(reading: Reading, settings: list[Setting]) -> None:
    raw = reading.raw
    for setting in settings:
        identity = as_object(lookup(setting.value, (reading.name, "identity")))
        command, args = identity.get("command"), as_list(raw.get("args"))
        if reading.is_remote:
            allowed = "url" in identity and _value_fits(raw.get("url"), identity["url"])
        elif pinned := as_object(command):
            wanted = as_list(pinned.get("args"))
            same_args = len(args) == len(wanted) and all(map(_value_fits, args, wanted))
            allowed = same_args and raw.get("command") == pinned.get("executable")
        else:
            allowed = command is not None and raw.get("command") == command
        if not allowed:
            reading.switch_off(setting, "does not allow it")


def _nearest(folder: str, by_folder: object) -> Any:
    above = [path for path in as_object(by_folder) if f"{folder}/".startswith(f"{path.rstrip('/')}/")]
    return as_object(by_folder)[max(above, key=len)] if above else None


@effect('The files of a project whose `trust_level` is `"untrusted"` are passed over')
def CODEX_DISTRUST(reading: Reading, settings: list[Setting]) -> None:
    for setting in settings if reading.source.project else ():
        if as_object(_nearest(str(reading.source.project), setting.value)).get("trust_level") == "untrusted":
            reading.switch_off(setting, "marks its project as untrusted")


@effect("In a folder marked `DO_NOT_TRUST`, the host's servers are off")
def GEMINI_DISTRUST(reading: Reading, settings: list[Setting]) -> None:
    for setting in settings:
        if _nearest(reading.cwd, setting.value) == "DO_NOT_TRUST":
            reading.switch_off(Setting("DO_NOT_TRUST", None, setting.source), "covers this folder")


@effect("A server that `mcp disable` has recorded here is off")
def GEMINI_ENABLEMENT(reading: Reading, settings: list[Setting]) -> None:
    name = reading.name.lower().strip()
    for setting in settings:
        if lookup(setting.value, (name, "enabled")) is False:
            reading.switch_off(Setting(name, None, setting.source))


@effect("A project's server that you have rejected is off")
def QWEN_REJECTIONS(reading: Reading, settings: list[Setting]) -> None:
    for setting in settings:
        if lookup(setting.value, (str(reading.source.project), reading.name, "status")) == "rejected":
            reading.switch_off(Setting(reading.name, None, setting.source), "is rejected")


@effect("A server that was disabled in the editor is off")
def VSCODE_ENABLEMENT(reading: Reading, settings: list[Setting]) -> None:
    file = r"ws\d+" if reading.source.project else "usrlocal"
    for setting in settings:
        for key, enabled in (pair for pair in map(as_list, as_list(setting.value)) if len(pair) == 2):
            if re.fullmatch(rf"mcp\.config\.{file}\.{re.escape(reading.name)}", str(key)):
                return None if enabled else reading.switch_off(setting)
    return None


@effect("A server that was disabled in the editor is off")
def CURSOR_ENABLEMENT(reading: Reading, settings: list[Setting]) -> None:
    folder = re.escape((reading.source.project or "").rpartition("/")[2])
    file = rf"project-\d+-{folder}" if reading.source.project else "user"
    for setting in settings:
        if any(re.fullmatch(f"{file}-{re.escape(reading.name)}", str(id)) for id in as_list(setting.value)):
            reading.switch_off(setting)
