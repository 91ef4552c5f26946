"""What a key of a server's entry can mean. Each meaning has an effect, and words that the manual may print."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from ....bus.codec import as_list, as_object, is_object
from .reading import Off, Reading, Setting, names_in

Effect = Callable[[Reading, Setting], None]
_TYPES = {"local": "stdio", "remote": None, "streamableHttp": "http", "streamable_http": "http"}
_UNREADABLE = "restricts it in a way that cannot be understood"


@dataclass(frozen=True)
class Meaning:
    text: str
    apply: Effect


def means(text: str) -> Callable[[Effect], Meaning]:
    return lambda effect: Meaning(text, effect)


def ours(key: str, convert: Callable[[Any], object] = lambda value: value, remark: str = "") -> Meaning:
    return Meaning(f"As `{key}`{remark}", lambda reading, setting: reading.set(key, convert(setting.value)))


def _nothing(_reading: Reading, _setting: Setting) -> None:
    pass


def harmless(why: str) -> Meaning:
    return Meaning(f"No effect: {why}", _nothing)


def unhonoured(why: str) -> Meaning:
    @means(f"Reported as not honoured: {why}")
    def meaning(reading: Reading, setting: Setting) -> None:
        if setting.value:
            reading.note(setting, why)

    return meaning


def confines(what: str, when: Callable[[Any], object] = lambda value: truth(value) is not False) -> Meaning:
    """A restriction that we cannot apply."""

    @means(f"Off until enabled: it {what}")
    def meaning(reading: Reading, setting: Setting) -> None:
        if when(setting.value):
            reading.switch_off(setting, f"{what}, which Pipeyard cannot do")

    return meaning


def truth(value: object) -> bool | None:
    """None if it is neither true nor false."""
    try:
        return msgspec.convert(value, bool, strict=False)
    except ValueError:
        return None


def number(value: object) -> float | None:
    try:
        return msgspec.convert(value, float, strict=False)
    except ValueError:
        return None


def duration(key: str, unit: str, *, resets: bool | None = None, least: float = 0) -> Meaning:
    """`resets` says whether progress starts a call's time anew."""
    remark = {None: "", True: "; progress resets it", False: "; progress does not reset it"}[resets]
    remark += f"; under {least:g} s it is ignored, as in the host" if least else ""

    @means(f"As `{key}`, in {unit}{remark}")
    def meaning(reading: Reading, setting: Setting) -> None:
        if (amount := number(setting.value)) is None:
            if setting.key.partition(".")[0] not in reading.raw:  # a default, which should stop no server
                return reading.note(setting, "it is no number")
            return reading.set(key, setting.value)  # to be reported with its line
        seconds = amount / 1000 if unit == "ms" else amount
        if seconds and not 0 < seconds < least:
            reading.set(key, seconds)
            if resets is not None and "progress_resets_timeout" not in reading.raw:
                reading.set("progress_resets_timeout", resets)
        return None

    return meaning


def _switch(on: bool) -> Meaning:
    @means(f"Anything but {str(on).lower()} switches it off")
    def meaning(reading: Reading, setting: Setting) -> None:
        if truth(setting.value) is not on:
            reading.off.append(Off(f"{setting.where} switches it off.", locked=setting.is_managed))

    return meaning


STARTUP = duration("startup_timeout", "ms")
ENABLED, DISABLED = _switch(True), _switch(False)
COMMAND = ours("command", lambda value: [value] if isinstance(value, str) else value, ", never split")
APPROVAL = harmless("it only spares the host's questions")
LABEL = harmless("only the host's own display or housekeeping uses it")
SANDBOX = confines("runs the server in a sandbox")
FROM_VARIABLES = Meaning("Headers whose values come from your variables", _nothing)  # see servers.py
_WEBSOCKET = "It needs WebSocket, which Pipeyard does not speak."


@means("As `type`. A WebSocket server is reported as unusable")
def TRANSPORT(reading: Reading, setting: Setting) -> None:
    kind = setting.value
    if kind in ("ws", "websocket"):
        reading.problem = _WEBSOCKET
    else:
        reading.set("type", _TYPES.get(kind, kind) if isinstance(kind, str) else kind)


@means("The server is reported as unusable, since it needs WebSocket")
def TCP(reading: Reading, setting: Setting) -> None:
    reading.problem = _WEBSOCKET


@means("As `url`, with Streamable HTTP")
def HTTP_URL(reading: Reading, setting: Setting) -> None:
    reading.ours |= {"url": setting.value, "type": "http"}


@means("Only these tools can be called")
def ONLY_TOOLS(reading: Reading, setting: Setting) -> None:
    if is_object(setting.value) and setting.key == "tools":  # ours, with settings for each tool
        reading.set("tools", setting.value)
    elif (names := names_in(setting.value)) is None:
        reading.switch_off(setting, _UNREADABLE)
    else:  # Gemini CLI allows `name(arguments)`, and pays the arguments no heed
        reading.ban(setting, "*", unless=[name.partition("(")[0] for name in names])


@means("These tools cannot be called")
def HIDDEN_TOOLS(reading: Reading, setting: Setting) -> None:
    if (names := names_in(setting.value)) is None:
        reading.switch_off(setting, _UNREADABLE)
    for name in names or ():
        reading.ban(setting, name)


def _exposure(value: object) -> object:
    return "deferred" if value in ("codemode", "codemode-deferred") else value


def _exposures(value: object) -> object:
    return {tool: _exposure(chosen) for tool, chosen in value.items()} if is_object(value) else value


EXPOSURE = ours("exposure", _exposure, "; `codemode` counts as `deferred`")
TOOL_EXPOSURE = ours("toolExposure", _exposures)


def direct_if(wanted: object) -> Meaning:
    @means(f'`{msgspec.json.encode(wanted).decode()}` is as `"exposure": "direct"`')
    def meaning(reading: Reading, setting: Setting) -> None:
        if setting.value == wanted:
            reading.ours.setdefault("exposure", "direct")

    return meaning


SCOPES = ours("oauth.scopes", lambda value: value.split() if isinstance(value, str) else value)
CALLBACK_PORT = ours("oauth.callbackPort", remark=", in the host's own redirect address")


@means("As `oauth.redirectUri`, which is `http://127.0.0.1:PORT/callback`")
def OPENCODE_2_PORT(reading: Reading, setting: Setting) -> None:
    if "redirectUri" not in as_object(reading.ours.get("oauth")):
        reading.set("oauth.redirectUri", f"http://127.0.0.1:{setting.value}/callback")


@means("As `oauth.grant`")
def GRANT(reading: Reading, setting: Setting) -> None:
    if setting.value != "authorization_code":
        reading.set("oauth.grant", setting.value)


@means("As `oauth.clientSecret`. One that comes from a `!command` is reported as not honoured")
def PI_SECRET(reading: Reading, setting: Setting) -> None:
    if str(setting.value).startswith("!"):
        reading.note(setting, "no command is run for a client's secret, so name a variable instead")
    else:
        reading.set("oauth.clientSecret", setting.value)


@means("As `inherit_env`")
def CODEX_VARIABLES(reading: Reading, setting: Setting) -> None:
    reading.set("inherit_env", [as_object(name).get("name", name) for name in as_list(setting.value)])


@means("Tools whose `permission_policy` denies or asks are off. A list of names is Copilot's: only those")
def CLAUDE_TOOLS(reading: Reading, setting: Setting) -> None:
    policies = [as_object(item) for item in as_list(setting.value)]
    if not policies or not all("name" in policy for policy in policies):
        return ONLY_TOOLS.apply(reading, setting)
    for policy in policies:
        allowed = policy.get("permission_policy", "always_allow") == "always_allow"
        if not allowed or policy.get("org_max_permission", "allow") != "allow":
            reading.ban(setting, str(policy["name"]))
    return None


@means("Off if that leaves its tools nowhere")
def CODEX_SURFACES(reading: Reading, setting: Setting) -> None:
    if all(surface in as_list(setting.value) for surface in ("code_mode", "deferred", "direct")):
        reading.ban(setting, "*")


def _asks(mode: object) -> bool:
    return mode not in (None, "auto", "approve")


CODEX_APPROVAL = confines("asks before tools are called", _asks)


@means("A tool whose `approval_mode` asks first, or that is not `enabled`, is off until enabled")
def CODEX_TOOLS(reading: Reading, setting: Setting) -> None:
    if not is_object(setting.value):
        return ONLY_TOOLS.apply(reading, setting)
    for tool, given in setting.value.items():
        settings = as_object(given)
        if _asks(settings.get("approval_mode")) or settings.get("enabled") is False:
            reading.ban(setting, tool)
        if "exposure" in settings:
            reading.ours["tools"] = as_object(reading.ours.get("tools")) | {
                tool: {"exposure": settings["exposure"]}
            }
    return None


@means("Without a command of its own the entry is an extension's, and is reported as unusable")
def ZED_EXTENSION(reading: Reading, setting: Setting) -> None:
    if not {"command", "url"} & set(reading.raw):
        reading.problem = "It belongs to an extension, which only Zed can start."
