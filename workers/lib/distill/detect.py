"""Tell the kind of a text that is not JSON. Logs are the default, since their ranking assumes least."""

import re
from collections.abc import Callable

from . import code, diffs, matches, snapshots, tables
from .rows import without_colours
from .scan import sample

_HEAD = 16_000
_DIFF_START = re.compile(r"(?:diff |--- |Index: |Only in )")
_DIFF_HEADER = re.compile(r"^diff --(?:git|cc) |^--- .*\n\+\+\+ .*\n@@ ", re.MULTILINE)
_DIFF_LINE = re.compile(r"[-+ \\]|@@|diff |index ")
_HTML = re.compile(
    r"<(?:!doctype html|html|head|body|div|p|h[1-6]|table|ul|section|article|main)[\s>]", re.IGNORECASE
)
_HEADING = re.compile(r"^#{1,6} \w", re.MULTILINE)
_PAGE = re.compile(r"<(?:!doctype|html|\?xml)", re.IGNORECASE)
_SECTION = re.compile(r"\n\n#{1,6} [^\n]{1,120}+\n(?=\n)")
_SUBSECTION = re.compile(r"\n\n#{2,6} \w")
_FENCED = re.compile(r"^```.*?(?:^```|\Z)", re.MULTILINE | re.DOTALL)
_SENTENCE_END = re.compile(r"[^\s.][.!?][\"')*”]?(?:\s|$)|[\u3002\u0964]")
_LOG_LINE = re.compile(
    r"\W{0,3}(?:\d{4}[-/]\d\d|\d\d:\d\d|[A-Z][a-z]{2} +\d+ \d\d:|(?:INFO|DEBUG|WARN|WARNING|ERROR|PASS|FAIL)\b)|\{\""
)
_TURN = re.compile(r"(?:\[[\d:.]+\] )?[A-Z][\w .'()-]{0,40}: \w")
_DIAGNOSTIC = re.compile(
    r"[^:]+:\d+:(?:\d+:)? (?:(?:fatal )?error|warning|note|[A-Z]+\d+)\b|[^:]+:\d+:\d+: \S"
)
_CODE_LINE = re.compile(
    rf".*(?:[;{{}}(,]|[)\]]:?)\s*$|{code.NUMBER}\s*(?:[\w.\[\]]+ [-+:]?= |return\b|end$|fi$|else\b)"
)
_TEST_REPORT = re.compile(
    r"^(?:E {3}|FAILED |Traceback |={5,} .* ={5,}$|\s+at .*:\d+|error(?:\[\w+\])?: )", re.MULTILINE
)
_BRANCH = re.compile(r"[\s│|]*(?:[├└]─|[|`+\\]-)")
_KEY = re.compile(r"\s*(?:- )?[\w\"'./@$-][^\s:]*:(?: |$)")
_XML = re.compile(r"<\?xml|<[\w:]+(?: [\w:]+=|>)")


def detect(text: str) -> str:
    head = _plain(text[:_HEAD]).lstrip("\n")
    body = _plain(sample(text))
    lines = [line[:400] for line in body.split("\n") if line.strip()]

    def share(test: Callable[[str], object]) -> float:
        return sum(map(bool, map(test, lines))) / max(1, len(lines))

    if diffs.COMMIT.match("\n" + head) or _is_diff(head, share(_DIFF_LINE.match)):
        return "diff"
    if share(lambda line: diffs.ONE_LINE_COMMIT.match("\n" + line)) > 0.95 and share(_LOG_LINE.match) < 0.2:
        return "diff"
    if share(snapshots.ELEMENT.match) > 0.7 and share(snapshots.REFERENCE.search) > 0.15:
        return "snapshot"
    # Markdown may open with a few tags too, but then it has headings of its own.
    opening = head.lstrip()
    if opening.startswith("<") and _HTML.search(head) and (_PAGE.match(opening) or not _HEADING.search(head)):
        return "html"
    if (
        share(lambda line: matches.MATCH.match(line) or matches.CONTEXT.match(line)) > 0.9
        and share(matches.MATCH.match) > 0.05
    ):
        return "log" if share(_DIAGNOSTIC.match) > 0.5 or share(_LOG_LINE.match) > 0.2 else "matches"
    is_talk = share(_TURN.match) > 0.8 and _reads_as_prose(body, lines)
    if not is_talk and tables.delimiter_of(head) and share(code.DEFINITION.match) < 0.02:
        return "table"
    if share(_LOG_LINE.match) > 0.2 and not is_talk:
        return "log"
    if share(matches.PATH_ALONE.match) > 0.95 and share(lambda line: "/" in line.partition(" ")[0]) > 0.6:
        return "paths"
    is_fenced = (
        len(_FENCED.sub("", head)) < len(head) and _HEADING.search(head) and not code.IMPORT.match(head)
    )
    if (
        not (is_fenced and _SUBSECTION.search(head))
        and _is_code(lines)
        and len(_TEST_REPORT.findall(body)) < 3
    ):
        return "code"
    if _XML.match(opening) and len(lines) > 20 and share(lambda line: line.rstrip().endswith(">")) > 0.3:
        return "tree"
    if share(_BRANCH.match) > 0.75 or (_is_yaml(lines) and not _SUBSECTION.search(head)):
        return "tree"
    return "prose" if _is_markdown(text) or _reads_as_prose(body, lines) else "log"


def _plain(text: str) -> str:
    return without_colours(text).replace("\r\n", "\n")


def _is_diff(head: str, diff_lines: float) -> bool:
    if not _DIFF_HEADER.search(head):
        return False
    return bool(_DIFF_START.match(head) or diffs.ONE_LINE_COMMIT.match("\n" + head)) or diff_lines > 0.9


def _is_yaml(lines: list[str]) -> bool:
    """Mostly indented, and with only keys at the margin. Values may be paragraphs."""
    outer = [line for line in lines if not line.startswith((" ", "- ", "#")) and line != "---"]
    are_keys = sum(bool(_KEY.match(line)) for line in outer) >= 0.9 * len(outer)
    keys = sum(bool(_KEY.match(line)) for line in lines) / max(1, len(lines))
    return len(outer) < len(lines) / 2 and are_keys and keys > 0.2


def _is_code(lines: list[str]) -> bool:
    statements = [line for line in lines if not code.COMMENT.match(line)]
    definitions = sum(bool(code.DEFINITION.match(line)) for line in statements)
    coded = sum(bool(_CODE_LINE.match(line) or code.IMPORT.match(line)) for line in statements)
    return definitions >= max(2, len(statements) / 300) and coded > 0.25 * len(statements)


def _is_markdown(text: str) -> bool:
    """Sections from the start and all the way through, even if they hold only tables and code."""
    text = "\n\n" + _plain(text[:200_000])
    sections = max(len(_SECTION.findall(text)), len(_SUBSECTION.findall(text)))
    return _HEADING.search(text, 0, 4000) is not None and sections > len(text) / 6000 + 1


def _reads_as_prose(body: str, lines: list[str]) -> bool:
    has_outline = len(_HEADING.findall(body)) >= 2
    wordy = sum(
        len(line)
        for line in lines
        if len(line.encode(errors="replace")) > 40 and _letters(line) > 0.82 * len(line)
    )
    wordy /= max(1, sum(map(len, lines)))
    sentences = len(_SENTENCE_END.findall(body))
    if has_outline:
        return wordy > 0.2 and sentences * 1000 > len(body)
    return wordy > 0.55 and sentences * 400 > len(body)


def _letters(line: str) -> int:
    return sum(map(str.isalpha, line)) + sum(map(line.count, " \uff0c\u3002\u3001"))
