"""The dialogs of Pi's extensions, as questions for the owner."""

import re

from ....bus.codec import Json, as_list
from ....bus.contracts.approvals import Question

METHODS = ("select", "confirm", "input", "editor")
_YES = re.compile(r"\W*(yes|allow|approve|accept|ok|continue|proceed)( once)?\W*", re.IGNORECASE)


def _choices(dialog: Json) -> list[str]:
    return list(map(str, as_list(dialog.get("options"))))


def plain_yes(dialog: Json) -> Json | None:
    """The response that a bare approval stands for. None if the dialog is no matter of yes or no."""
    if dialog["method"] == "confirm":
        return {"confirmed": True}
    yes = [choice for choice in _choices(dialog) if _YES.fullmatch(choice)]
    return {"value": yes[0]} if len(yes) == 1 else None


def question_of(dialog: Json) -> Question:
    shown = {key: dialog[key] for key in ("title", "message", "placeholder", "prefill") if dialog.get(key)}
    yes = plain_yes(dialog)
    return Question(
        target="",
        arguments=shown,
        kind="dialog",
        reason=f"An extension of Pi's has opened a dialog ({dialog['method']}).",
        choices=_choices(dialog),
        default=str((yes or {}).get("value", "")),
        needs_answer=yes is None,
    )
