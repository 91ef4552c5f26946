"""Hands a text to the code for its kind."""

from .code import fit_code
from .detect import detect
from .diffs import fit_diff
from .focus import Focus
from .jsonfit import fit_json
from .jsonindex import JsonIndex
from .logs import fit_log
from .markup import fit_html
from .matches import fit_matches, fit_paths
from .page import Request
from .prose import fit_prose
from .snapshots import fit_snapshot
from .tables import fit_table
from .trees import fit_tree

_FITTERS = {
    "log": fit_log,
    "json": fit_log,  # When it is not valid.
    "diff": fit_diff,
    "html": fit_html,
    "prose": fit_prose,
    "code": fit_code,
    "matches": fit_matches,
    "paths": fit_paths,
    "table": fit_table,
    "tree": fit_tree,
    "snapshot": fit_snapshot,
}


def fit(text: str, kind: str, ref: str, budget: int, focus: str) -> str:
    request = Request(ref, budget, Focus(focus))
    if kind in ("auto", "json") and (document := JsonIndex.of(text)):
        return fit_json(document, request)
    return _FITTERS[detect(text) if kind == "auto" else kind](text, request)
