"""Distil source code: the whole of a definition in focus, the outline, then what each definition says of itself."""

import re
from collections.abc import Iterator
from itertools import takewhile

from pygments.lexers import find_lexer_class_by_name
from pygments.token import Comment, String

from ..focus import Focus
from ..page import Request
from ..rows import Rows
from .nesting import LOOSE, NestedPage, Nesting

NUMBER = r"(?> {0,8}+\d{1,7}+(?:\t|→|[:|] ?))?+"  # As `cat -n` and the file readers of agents print it.
_MODIFIERS = (
    r"(?>(?:export|default|declare|pub(?:\(\w+\))?|public|private|protected|internal|static|final|abstract|async"
    r"|unsafe|extern|inline|override|open|sealed|data|partial|virtual|suspend|local|const(?= fn| enum)) ++)*+"
)
_KEYWORD = (
    r"(?:def|class|function\*?|func|fn|fun|sub|trait|impl|interface|type|typedef|module|mod|namespace|object"
    r"|record|protocol|extension|macro_rules!|CREATE|(?:struct|enum|union)(?! \w+ [*\w]))"
)
_CONTROL = (
    r"(?:if|else|elif|for|foreach|while|do|switch|match|case|try|catch|return|await|yield|throw|raise|new|with"
    r"|assert|go|defer|print|not|and|or)\b"
)
_PARAMETERS = r"\((?>(?!=>|function\b)[^;()\n]|\([^()\n]*+\))*+\)"
_FORMS = (
    rf"{_KEYWORD}(?: ++(?!(?:is|in|of|and|or|if)\b)[\w(<*]|<)",
    # A function that is bound to a name.
    r"(?:(?:const|let|var) )?[\w.$]++(?:: [^=\n]{1,60})? = (?:async )?"
    r"(?:function\b|(?:<.{1,30}>)?\([^()\n]*+\)[^=\n]{0,60}=> [{(]|\w++ => \{)",
    r"(?:describe|it|test)\([\"'`]",
    # A function that a type introduces, or nothing at all, with its brace on the same line.
    rf"(?!{_CONTROL})(?:[\w:<>\[\],.?*&]++ ++){{0,4}}[*&#]*+[\w:~$]++(?:<[^()\n]{{1,40}}>)?{_PARAMETERS}"
    r"[^;=()\n]{0,60}\{\s*$",
    # Without the brace, only one at the margin or with a visibility can be told from a call.
    rf"(?:(?<![ \t])|(?<=public |static )|(?<=private )|(?<=protected )|(?<=async ))(?!{_CONTROL})"
    r"(?:(?:[\w:<>\[\],*&]++ ++){1,4}\**+|(?<= ))[\w:]++\([^;\n]*+$",
)
DEFINITION = re.compile(rf"{NUMBER}[ \t]*+{_MODIFIERS}(?:{'|'.join(_FORMS)})")
COMMENT = re.compile(rf"{NUMBER}\s*+(?:#(?!include|define|\[)|//|/\*|\*[ /\n]|\*$|-- |\"\"\"|<!--)")
IMPORT = re.compile(
    rf"{NUMBER}\s*+(?:import\b|from \S+ import|#include|us(?:e|ing) \S+;|.{{1,60}}= require\()"
)
_LINE = re.compile(rf"{NUMBER}([ \t]*+)(?:([)\]}}{{]|end\b|where\b)|(#\s*(?:if|el|endif)|\w+:\s*$|\s*$))?")
_SIGNATURE = re.compile(rf"(?!{_CONTROL}|using|lock)[^=(]*\w ?\(.*\)[\w ]*$")
_NAME = re.compile(r"[^(={]*(?:\(\w+ \*?[\w\[\]]+\) \w+)?")
_PRIVATE = re.compile(r"\b(?:private|def _(?!_init_)|class _)")
_LEGAL = re.compile(r"copyright|licen[sc]e|author|warrant", re.IGNORECASE)
_DOCUMENTATION = ('"""', "'''", 'r"""')
# Only strings and comments matter here, so one lexer serves a family of languages.
_LEXERS = {
    "python": re.compile(r"^\s*(?:def|class) .*:\s*$", re.MULTILINE),
    "rust": re.compile(r"\bfn \w+[(<]"),
    "go": re.compile(r"^func ", re.MULTILINE),
    "typescript": re.compile(r"\b(?:function|const|export) "),
    "ruby": re.compile(r"^\s*end$", re.MULTILINE),
    "c": re.compile(r";$", re.MULTILINE),
}
_LEXED = 60_000  # Characters. Lexing is slow, and the outline of this much fills a budget.


def _depth(line: str) -> int | None:
    """A closing bracket counts as inside what it closes. Labels and the preprocessor ignore indentation."""
    found = _LINE.match(line)
    if found is None or (found[3] is not None and (not found[1] or not found[3].strip())):
        return None
    return len(found[1].expandtabs(4)) * 2 + bool(found[2])


def _quoted_rows(rows: Rows) -> Iterator[int]:
    """The rows that start inside a string or a comment, where indentation and keywords mean nothing."""
    lexed = rows.row_at(_LEXED) + 1
    source = re.sub(rf"(?m)^{NUMBER}", "", rows.text(range(lexed)))
    language = max(_LEXERS, key=lambda name: len(_LEXERS[name].findall(source)) * (0.1 if name == "c" else 1))
    line = 0
    for _, token, text in find_lexer_class_by_name(language)().get_tokens_unprocessed(source):
        breaks = text.count("\n")
        if breaks and (token in String or token in Comment.Multiline):
            yield from map(rows.first_row, range(line + 1, line + 1 + breaks))
        line += breaks
    # Further on, triple quotes have to do. They hold most of the text that ignores indentation.
    edges = [row for row in rows.holding('"""') if rows[row].count('"""') % 2] if lexed < len(rows) else []
    for opening, closing in zip(edges[::2], edges[1::2], strict=False) if len(edges) % 2 == 0 else ():
        yield from range(max(lexed, opening + 1), closing + 1)


class _Source(NestedPage):
    def __init__(self, rows: Rows, request: Request) -> None:
        super().__init__(rows, request)
        self.nesting = Nesting(rows, _depth, (row for row in _quoted_rows(rows) if row < len(rows)))

    def definitions(self, among: range) -> list[int]:
        depths = self.nesting.depths
        return [row for row in among if depths[row] != LOOSE and self._defines(row)]

    def _defines(self, row: int) -> bool:
        if DEFINITION.match(self.rows[row]):
            return True
        has_brace_below = row + 1 < len(self.rows) and _code(self.rows[row + 1]).startswith("{")
        return has_brace_below and _SIGNATURE.match(_code(self.rows[row])) is not None

    def enclosing(self, row: int) -> int | None:
        """The innermost definition that holds a row."""
        above: int | None = row
        while above is not None and not self.definitions(range(above, above + 1)):
            above = self.nesting.parent(above)
        return above

    def preamble(self, row: int) -> range:
        """The decorators and comments just above a definition."""
        first = row
        while first > max(0, row - 30) and self._is_preamble(self.rows[self.rows.line_start(first - 1)]):
            first -= 1
        return range(first, row)

    def _is_preamble(self, line: str) -> bool:
        return COMMENT.match(line) is not None or _code(line).startswith(("@", "#["))

    def whole(self, row: int) -> range:
        rows = self.nesting.subtree(row)
        end = next(end for end in range(rows.stop, row, -1) if end == row + 1 or _code(self.rows[end - 1]))
        return range(self.preamble(row).start, end)

    def signature(self, row: int) -> range:
        """The rows up to the bracket that closes a definition's parameters."""
        unclosed = 0
        for end in self.nesting.subtree(row)[:20]:
            unclosed += self.rows[end].count("(") - self.rows[end].count(")")
            if unclosed <= 0:
                return range(row, end + 1)
        return range(row, row + 1)

    def summary(self, row: int) -> list[int]:
        """The first line of a definition's documentation, whether that is inside it or above it."""
        below = self.signature(row).stop
        if below < len(self.rows) and _code(self.rows[below]).startswith(_DOCUMENTATION):
            is_quotes_alone = len(_code(self.rows[below])) < 5 and below + 1 < len(self.rows)
            return list(self.rows.whole_line(below + is_quotes_alone))
        return [above for above in self.preamble(row) if re.search(r"\w \w", self.rows[above])][:1]

    def asked(self, focus: Focus) -> tuple[list[int], list[int]]:
        """The definitions that the focus is about, and the rows that match it. Both are best first."""
        matches = focus.rows(self.rows)
        named = [row for row in matches if self.definitions(range(row, row + 1))]
        names = [found[0] if (found := _NAME.match(_code(self.rows[row]))) else "" for row in named]
        scores = dict(zip(named, focus.scores(names, len(self.rows)), strict=True))
        for row in named:
            scores[row] *= 2 * matches[row]
        for row in list(matches)[:50]:
            if (owner := self.enclosing(row)) is not None:
                scores[owner] = max(scores.get(owner, 0), matches[row])
        best = max(scores.values(), default=0)
        wanted = sorted((row for row in scores if scores[row] >= 0.6 * best), key=lambda row: -scores[row])
        return wanted, [row for row, score in matches.items() if score > 0.4]


def _code(line: str) -> str:
    found = _LINE.match(line)
    return line[found.end(1) if found else 0 :]


def fit_code(text: str, request: Request) -> str:
    source = _Source(Rows(text, request.budget), request)
    rows, depths = source.rows, source.nesting.depths
    read = range(min(len(rows), 2 * request.budget))
    definitions = source.definitions(read)
    outline = sorted(definitions, key=lambda row: (depths[row], bool(_PRIVATE.search(rows[row]))))

    wanted, matches = source.asked(request.focus)
    for row in wanted[:1]:
        if not source.add(source.whole(row)):  # Too long: its own outline and matches, then its start.
            body = source.nesting.subtree(row)
            source.take_rows([row, *(match for match in matches if match in body)], 0.2)
            source.take_rows(source.definitions(body[: len(read)]), 0.3)
            source.take_rows(body, 0.4)
    source.take(
        (source.whole(row) for row in wanted[1:] if rows.length(source.whole(row)) < source.room / 2), 0.3
    )
    source.take_rows(matches, 0.15)

    opening = takewhile(lambda row: depths[row] == LOOSE or COMMENT.match(rows[row]), read[:200])
    about = [row for row in opening if re.search(r"\w \w", rows[row]) and not _LEGAL.search(rows[row])]
    source.take_rows(sorted(about, key=lambda row: '"""' not in rows[row])[:2], 0.01)
    source.take_rows(outline)
    source.take(map(source.signature, outline))
    source.take(map(source.summary, outline))
    statements = [row for row in read if depths[row] == 0 and not COMMENT.match(rows[row])]
    source.take_rows(sorted(statements, key=lambda row: bool(IMPORT.match(rows[row]))), 0.3)
    source.take(sorted(map(source.whole, outline), key=rows.length))
    source.take_rows(read)
    return source.render()
