"""Tell the kind of a text that is not JSON. Logs are the default, since their ranking assumes least."""

import re
from collections.abc import Callable

from .formats import chats, code, diffs, matches, snapshots, tables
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
_ITEM = re.compile(r"\s*(?:[-*|] |\d+\. )")
_FENCE = re.compile(r"^```", re.MULTILINE)
_SENTENCE_END = re.compile(r"[^\s.][.!?][\"')*”]?(?:\s|$)|[\u3002\u0964]")
_LOG_LINE = re.compile(
    r"\W{0,3}(?:\d{4}[-/]\d\d|\d\d:\d\d|[A-Z][a-z]{2} +\d+ \d\d:|(?:INFO|DEBUG|WARN|WARNING|ERROR|PASS|FAIL)\b)|\{\""
)
_LOG_LEVEL = re.compile(r"INFO|DEBUG|WARN|ERROR")
_TURN = re.compile(r"(?:\[[\d:.]+\] )?[A-Z][\w .'()-]{0,40}: \w")
_DIAGNOSTIC = re.compile(
    r"[^:]+:\d+:(?:\d+:)? (?:(?:fatal )?error|warning|note|[A-Z]+\d+)\b|[^:]+:\d+:\d+: \S"
)
_CODE_LINE = re.compile(
    rf".*(?:[;{{}}(,]|[)\]]:?)\s*$|{code.NUMBER}\s*(?:[\w.\[\]]+ [-+:]?= |return\b|end$|fi$|else\b)"
)
_BLOCK_COMMENT = re.compile(r"^ */\*(?>[^*]++|\*(?!/))*+(?:\*/)?", re.MULTILINE)
_TEST_REPORT = re.compile(
    r"^(?:E {3}|FAILED |Traceback |={5,} .* ={5,}$|\s+at .*:\d+|error(?:\[\w+\])?: )", re.MULTILINE
)
_BRANCH = re.compile(r"[\s│|]*(?:[├└]─|[|`+\\]-)")
_KEY = re.compile(r"\s*(?:- )?[\w\"'./@$-][^\s:]*:(?: |$)")
_XML = re.compile(r"<\?xml|<[\w:]+(?: [\w:]+=|>)")


class _Sample:
    """The start of a text, and lines from all over it."""

    def __init__(self, text: str) -> None:
        self.head = _plain(text[:_HEAD]).lstrip("\n")
        self.body = _plain(sample(text))
        self.lines = [line[:400] for line in self.body.split("\n") if line.strip()]
        self.is_timed = self.share(_LOG_LINE.match) > 0.2

    def share(self, test: Callable[[str], object]) -> float:
        return sum(map(bool, map(test, self.lines))) / max(1, len(self.lines))


def detect(text: str) -> str:
    seen = _Sample(text)
    # The kinds with the surest signs come first.
    tests: tuple[tuple[str, Callable[[_Sample], bool]], ...] = (
        ("diff", _is_diff),
        ("snapshot", _is_snapshot),
        ("html", _is_html),
        ("prose", lambda _: chats.asking(f"{seen.head}\n{seen.body}") is not None),
        ("matches", _is_search),
        ("prose", _is_talk),
        ("table", _is_table),
        ("log", lambda _: seen.is_timed),
        ("paths", _is_paths),
        ("code", _is_code),
        ("tree", _is_tree),
        ("prose", lambda _: _is_markdown(text, seen) or _reads_as_prose(seen.body, seen.lines)),
    )
    return next((kind for kind, test in tests if test(seen)), "log")


def _plain(text: str) -> str:
    return without_colours(text).replace("\r\n", "\n")


def _is_diff(seen: _Sample) -> bool:
    def is_commit(line: str) -> bool:
        return diffs.ONE_LINE_COMMIT.match("\n" + line) is not None

    if diffs.COMMIT.match("\n" + seen.head) or (seen.share(is_commit) > 0.95 and not seen.is_timed):
        return True
    if not _DIFF_HEADER.search(seen.head):
        return False
    return bool(_DIFF_START.match(seen.head)) or is_commit(seen.head) or seen.share(_DIFF_LINE.match) > 0.9


def _is_snapshot(seen: _Sample) -> bool:
    return seen.share(snapshots.ELEMENT.match) > 0.7 and seen.share(snapshots.REFERENCE.search) > 0.15


def _is_html(seen: _Sample) -> bool:
    """Markdown may open with a few tags too, but then it has headings of its own."""
    head = seen.head.lstrip()
    return bool(
        head.startswith("<") and _HTML.search(head) and (_PAGE.match(head) or not _HEADING.search(head))
    )


def _is_search(seen: _Sample) -> bool:
    """A compiler's messages look alike, but there the wording matters more than the file."""
    if seen.is_timed or seen.share(_DIAGNOSTIC.match) > 0.5:
        return False
    if seen.share(matches.NUMBERED.match) > 0.5:
        return not _is_code(seen) or seen.share(matches.PATH_ALONE.match) > 0.02
    with_context = seen.share(lambda line: matches.MATCH.match(line) or matches.CONTEXT.match(line))
    return with_context > 0.9 and seen.share(matches.MATCH.match) > 0.05


def _is_talk(seen: _Sample) -> bool:
    has_speakers = seen.share(_TURN.match) > 0.8 and seen.share(_LOG_LEVEL.match) < 0.2
    return has_speakers and _reads_as_prose(seen.body, seen.lines, least=0.3)


def _is_table(seen: _Sample) -> bool:
    return tables.delimiter_of(seen.head) is not None and seen.share(code.DEFINITION.match) < 0.02


def _is_paths(seen: _Sample) -> bool:
    return (
        seen.share(matches.PATH_ALONE.match) > 0.95
        and seen.share(lambda line: "/" in line.partition(" ")[0]) > 0.6
    )


def _is_tree(seen: _Sample) -> bool:
    if _XML.match(seen.head.lstrip()) and len(seen.lines) > 20:
        return seen.share(lambda line: line.rstrip().endswith(">")) > 0.3
    return seen.share(_BRANCH.match) > 0.75 or (_is_yaml(seen.lines) and not _SUBSECTION.search(seen.head))


def _is_yaml(lines: list[str]) -> bool:
    """Mostly indented, and with only keys at the margin. Values may be paragraphs."""
    outer = [line for line in lines if not line.startswith((" ", "- ", "#")) and line != "---"]
    are_keys = sum(bool(_KEY.match(line)) for line in outer) >= 0.9 * len(outer)
    keys = sum(bool(_KEY.match(line)) for line in lines) / max(1, len(lines))
    return len(outer) < len(lines) / 2 and are_keys and keys > 0.2


def _is_code(seen: _Sample) -> bool:
    """Not a manual or a report of tests that only quotes code."""
    is_manual = (
        _FENCE.search(seen.head) and _SUBSECTION.search(seen.head) and not code.IMPORT.match(seen.head)
    )
    if is_manual or len(_TEST_REPORT.findall(seen.body)) >= 3:
        return False
    lines = (line[:400] for line in _BLOCK_COMMENT.sub("", seen.body).split("\n"))
    statements = [line for line in lines if line.strip() and not code.COMMENT.match(line)]
    definitions = sum(bool(code.DEFINITION.match(line)) for line in statements)
    coded = sum(bool(_CODE_LINE.match(line) or code.IMPORT.match(line)) for line in statements)
    return definitions >= max(2, len(statements) / 300) and coded > 0.25 * len(statements)


def _is_markdown(text: str, seen: _Sample) -> bool:
    """Sections from the start and all the way through, even if they hold only tables and code."""
    text = "\n\n" + _plain(text[:200_000])
    if _SECTION.search(text, 0, 4000) and seen.share(_ITEM.match) > 0.5:
        return True
    sections = max(len(_SECTION.findall(text)), len(_SUBSECTION.findall(text)))
    return _HEADING.search(text, 0, 4000) is not None and sections > len(text) / 6000 + 1


def _reads_as_prose(body: str, lines: list[str], least: float = 0.55) -> bool:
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
    if wordy > 0.8:
        return sentences * 1500 > len(body)
    return wordy > least and sentences * 400 > len(body)


def _letters(line: str) -> int:
    return sum(map(str.isalpha, line)) + sum(map(line.count, " \uff0c\u3002\u3001"))
