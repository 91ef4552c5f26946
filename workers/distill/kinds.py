"""Hands a text to the code for its kind."""

from .detect import detect
from .focus import Focus
from .formats.code import fit_code
from .formats.diffs import fit_diff
from .formats.jsonfit import fit_json
from .formats.jsonindex import JsonIndex
from .formats.logs import fit_log
from .formats.markup import fit_html
from .formats.matches import fit_matches, fit_paths
from .formats.prose import fit_prose
from .formats.snapshots import fit_snapshot
from .formats.tables import fit_table
from .formats.trees import fit_tree
from .page import Request
from .tasks import subject

_FITTERS = {
    "log": fit_log,
    "json": fit_log,  # When it is not valid.
    "diff": fit_diff,
    "html": fit_html,
    "code": fit_code,
    "matches": fit_matches,
    "paths": fit_paths,
    "table": fit_table,
    "tree": fit_tree,
    "snapshot": fit_snapshot,
}


def fit(text: str, kind: str, ref: str, budget: int, prose_budget: int, focus: str, task: str) -> str | None:
    """None if the text is prose, and within the budget for that."""
    request = Request(ref, budget, Focus(focus or subject(task)), is_task=not focus)
    if kind in ("auto", "json") and (document := JsonIndex.of(text)):
        return fit_json(document, request)
    kind = detect(text) if kind == "auto" else kind
    if kind == "prose":
        return fit_prose(text, request._replace(budget=prose_budget)) if len(text) > prose_budget else None
    return _FITTERS[kind](text, request)
