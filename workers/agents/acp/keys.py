"""Two agents pass over an API key in their environment, and ask for a login.

The protocol's `authenticate` would make Codex store the key, and Gemini change its user's settings. Here is
what makes each use the key for one process only.
"""

import os
from collections.abc import Callable, Mapping

from ....bus import codec
from .. import codex_config
from ..environments import is_harmless
from ..kinds import AcpLaunch


def _codex(env: Mapping[str, str]) -> dict[str, str]:
    config = codex_config.of_user(env)
    key = next((name for name in ("CODEX_API_KEY", "OPENAI_API_KEY") if env.get(name)), None)
    # Whoever has chosen a provider or a way to log in must not find the work sent elsewhere.
    chosen = {"profile", "forced_login_method"} & config.keys() or {
        "CODEX_CONFIG",
        "MODEL_PROVIDER",
    } & env.keys()
    if (
        not key
        or chosen
        or config.get("model_provider", "openai") != "openai"
        or os.path.exists("/etc/codex")
    ):
        return {}
    url = config.get("openai_base_url") or env.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    providers = {"openai-key": {"name": "OpenAI", "base_url": url, "env_key": key}}
    return {
        "MODEL_PROVIDER": "openai-key",
        "CODEX_CONFIG": codec.to_json({"model_providers": providers}),
    }


def _gemini(env: Mapping[str, str]) -> dict[str, str]:
    """It begins a conversation with only a key, but resumes one only if it is also given an address."""
    if not env.get("GEMINI_API_KEY") or env.get("GOOGLE_GEMINI_BASE_URL"):
        return {}
    return {"GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com"}


_WAYS: dict[str, Callable[[Mapping[str, str]], dict[str, str]]] = {"codex": _codex, "gemini": _gemini}


def variables_for_key(launch: AcpLaunch) -> dict[str, str]:
    """What to start it again with, once it has asked for a login. Empty if that would not help."""
    return _WAYS[launch.kind.key_login](launch.env) if launch.kind.key_login else {}


def terminal_arguments_for_key(launch: AcpLaunch) -> list[str]:
    """Codex's terminal reads none of its adapter's variables, and would begin by asking for a login."""
    env = launch.env
    if launch.kind.key_login != "codex" or not (variables := _codex(env)):
        return []
    store = codex_config.of_user(env).get("cli_auth_credentials_store", "file")
    may_have_login = store != "file" or os.path.exists(codex_config.folder_of_user(env) / "auth.json")
    ((name, provider),) = codec.loads(variables["CODEX_CONFIG"].encode())["model_providers"].items()
    # Anyone can read arguments.
    if may_have_login or not is_harmless("OPENAI_BASE_URL", provider["base_url"]):
        return []
    settings = {"model_provider": name} | {f"model_providers.{name}.{key}": provider[key] for key in provider}
    return [f"--config={key}={codec.to_json(value)}" for key, value in settings.items()]
