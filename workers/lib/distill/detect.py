"""Tell diffs, HTML and prose from logs. Logs are the default, since their ranking assumes least."""

import re

_SAMPLE = 4000
_DIFF_START = re.compile(r"(?:diff |--- |Index: |commit [0-9a-f]{7}|From [0-9a-f]{7}|Only in )")
_DIFF_HEADER = re.compile(r"^diff --(?:git|cc) |^--- .*\n\+\+\+ .*\n@@ ", re.MULTILINE)
_DIFF_LINE = re.compile(r"[-+ \\]|@@|diff |index ")
_HTML = re.compile(
    r"<(?:!doctype html|html|head|body|div|p|h[1-6]|table|ul|section|article|main)[\s>]", re.IGNORECASE
)
_HEADING = re.compile(r"^#{1,6} \w", re.MULTILINE)
_PAGE = re.compile(r"<(?:!doctype|html|\?xml)", re.IGNORECASE)
_SECTION = re.compile(r"\n\r?\n#{1,6} [^\n]{1,120}+\n(?=\r?\n)")
_SENTENCE_END = re.compile(r"[^\s.][.!?][\"')*”]?(?:\s|$)|[\u3002\u0964]")
_LOG_LINE = re.compile(r"\W{0,3}(?:\d{4}[-/]\d\d|\d\d:\d\d|(?:INFO|DEBUG|WARN|WARNING|ERROR|PASS|FAIL)\b)|\{")


def detect(text: str) -> str:
    head = text[: _SAMPLE * 4].lstrip()
    step = max(_SAMPLE, len(text) // 8)
    sample = "\n".join(text[start : start + _SAMPLE] for start in range(0, len(text), step))
    lines = [line for line in sample.split("\n") if line.strip()]
    if _DIFF_HEADER.search(head) and (
        _DIFF_START.match(head) or sum(bool(_DIFF_LINE.match(line)) for line in lines) > 0.9 * len(lines)
    ):
        return "diff"
    # Markdown may open with a few tags too, but then it has headings of its own.
    if head.startswith("<") and _HTML.search(head) and (_PAGE.match(head) or not _HEADING.search(head)):
        return "html"
    if sum(bool(_LOG_LINE.match(line)) for line in lines) > 0.2 * len(lines):
        return "log"
    return "prose" if _is_markdown(text) or _reads_as_prose(sample, lines) else "log"


def _is_markdown(text: str) -> bool:
    """Sections from the start and all the way through, even if they hold only tables and code."""
    text = "\n\n" + text[:200_000]
    return (
        _SECTION.search(text, 0, _SAMPLE) is not None and len(_SECTION.findall(text)) > len(text) / 6000 + 1
    )


def _reads_as_prose(sample: str, lines: list[str]) -> bool:
    has_outline = len(_HEADING.findall(sample)) >= 2
    wordy = sum(len(line) for line in lines if len(line) > 40 and _letters(line) > 0.85 * len(line))
    sentences = len(_SENTENCE_END.findall(sample))
    if has_outline:
        return wordy > 0.2 * len(sample) and sentences * 1000 > len(sample)
    return wordy > 0.6 * len(sample) and sentences * 400 > len(sample)


def _letters(line: str) -> int:
    return sum(map(str.isalpha, line)) + line.count(" ")
