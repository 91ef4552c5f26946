"""The entry point: check the options, and whether there is anything to do."""

DEFAULT_BUDGET = 8000
HANDOFF_PROSE_BUDGET = 16_000  # An agent's note has less to spare than a tool's output.
MIN_BUDGET = 500
KINDS = (
    "auto",
    "log",
    "json",
    "diff",
    "html",
    "prose",
    "code",
    "matches",
    "paths",
    "table",
    "tree",
    "snapshot",
)

_MAX_REF = 64  # The notice that carries it must fit the smallest budget.


def distill(
    text: str,
    *,
    ref: str,
    budget: int = DEFAULT_BUDGET,
    focus: str = "",
    kind: str = "auto",
    task: str = "",
    prose_budget: int = 0,
) -> str:
    """Select at most `budget` characters of `text`, marking what is left out.

    `ref` names the stored original. Text within the budget comes back untouched. `task` is what the reader
    is to do, and counts if there is no `focus`. Prose gets `prose_budget` characters, if that is more.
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

    from .kinds import fit  # Parsers and patterns are slow to load, and most texts are short.

    return fit(text.removeprefix("\ufeff"), kind, ref, budget, max(budget, prose_budget), focus, task) or text
