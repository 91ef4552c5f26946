"""The entry point: check the options, then hand the text to the code for its kind."""

from .detect import detect
from .diffs import fit_diff
from .focus import Focus
from .jsonfit import fit_json
from .jsonindex import JsonIndex
from .logs import fit_log
from .markup import fit_html
from .prose import fit_prose

DEFAULT_BUDGET = 8000
MIN_BUDGET = 500
KINDS = ("auto", "log", "json", "diff", "html", "prose")

_MAX_REF = 64  # The notice that carries it must fit the smallest budget.
_FITTERS = {"log": fit_log, "diff": fit_diff, "html": fit_html, "prose": fit_prose}


def distill(text: str, *, ref: str, budget: int = DEFAULT_BUDGET, focus: str = "", kind: str = "auto") -> str:
    """Select at most `budget` characters of `text`, marking what is left out.

    `ref` names the stored original. Text within the budget comes back untouched.
    """
    if type(budget) is not int or budget < MIN_BUDGET:
        raise ValueError(
            f"budget must be a whole number of at least {MIN_BUDGET} characters, not {budget!r}."
        )
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    if type(focus) is not str:
        raise ValueError(f"focus must be a string, not {focus!r}.")
    if len(ref) > _MAX_REF:
        raise ValueError(f"ref must be at most {_MAX_REF} characters long, not {len(ref)}.")
    if len(text) <= budget:
        return text

    text = text.removeprefix("\ufeff")
    query = Focus(focus)
    if kind in ("auto", "json"):
        document = JsonIndex.of(text)
        if document is not None:
            return fit_json(document, ref, budget, query)
        kind = detect(text) if kind == "auto" else "log"
    return _FITTERS[kind](text, ref, budget, query)
