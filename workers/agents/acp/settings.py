"""A session's permission mode and model, which agents offer in an older form, a newer one, or both."""

from dataclasses import dataclass, field
from typing import Literal

from ....bus import errors
from ....bus.codec import Json, as_list, as_object
from ....bus.errors import Refused


@dataclass
class Setting:
    category: Literal["mode", "model"]
    current: str | None = None
    _names: dict[str, str] = field(default_factory=dict[str, str])  # of the choices, by value
    _option_id: str | None = None  # set if it is offered as a config option, which is the newer form

    def read(self, message: Json) -> None:
        """Take what a response or an update says of this setting."""
        title = self.category.title()
        if older := as_object(message.get(f"{self.category}s")):
            choices = map(as_object, as_list(older.get(f"available{title}s")))
            self._names = {str(c.get("id") or c.get("modelId")): str(c.get("name")) for c in choices}
        if isinstance(current := (older or message).get(f"current{title}Id"), str):
            self.current = current
        for option in map(as_object, as_list(message.get("configOptions"))):
            if (option.get("category") or option.get("id")) == self.category and option.get(
                "type"
            ) != "boolean":
                groups = map(as_object, as_list(option.get("options")))
                choices = [as_object(c) for group in groups for c in as_list(group.get("options")) or [group]]
                self._names = {str(c.get("value")): str(c.get("name")) for c in choices}
                self._option_id, self.current = str(option.get("id")), str(option.get("currentValue"))
                break

    @property
    def shown(self) -> str | None:
        # Qwen's values look like `$runtime|openai|NAME(openai)`.
        return self._names.get(self.current) if self.current and self.current[0] == "$" else self.current

    def request_for(self, wanted: str, agent: str) -> tuple[str, Json]:
        """The method and params that choose it. Raises Fault if the agent does not offer it."""
        if wanted not in self._names:
            offered = ", ".join(list(self._names)[:30]) or "no choice"
            hint = errors.suggestion(wanted, self._names)
            problem = f"The agent {agent} has no {self.category} {wanted!r}.{hint} It offers {offered}."
            raise Refused(errors.INVALID_ARGUMENT, problem)
        if self._option_id:
            return "session/set_config_option", {"configId": self._option_id, "value": wanted}
        return f"session/set_{self.category}", {f"{self.category}Id": wanted}
