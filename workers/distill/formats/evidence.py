"""What one log line says by itself. These are conventions that tools share, not any one log's text.

Patterns only ever see one piece of a line, so their cost per piece is bounded.
"""

import re

VERDICT = 1.0
DIAGNOSTIC = 0.65
TROUBLE = 0.3

# Only lines with one of these (in lower case) are graded.
STEMS = (
    *("fail", "err", "fatal", "panic", "exception", "assert", "expect", "traceback", "caused by"),
    *("abort", "fault", "sanitizer", "data race", "deadlock", "killed", "crash", "critical", "exit"),
    *("undefined", "unresolved", "not ", "n't ", "unable", "denied", "refused", "timed out", "timeout"),
    *("no such", "no space", "out of memory", "missing", "invalid", "mismatch", "conflict", "wrong"),
    *("want", "violat", "warn", "***", "e: ", "✗", "✕", "✖", "✘", "❌", "●"),
)
LOCATION = re.compile(r":\d{1,7}+:\d{1,5}+: ")
SUMMARY_STEMS = ("passed", "passing", "success", "tests run", "ok (", "\nok")
PASS_STEMS = ("PASS", "OK ]", "Errors: 0", "\nok")  # These keep their case.
LABEL_STEMS = ("job", "stage")


def _word(words: str) -> str:
    """Whole words, as opposed to parts of a path, a flag or an identifier."""
    return rf"(?<![\w/\\-])(?<!\w[.:])(?:{words})(?![\w/\\(-]|\.\w|::)"


_BENIGN = re.compile(
    r"^\W{0,8}(?:ok|OK|PASS(?:ED)?|SKIP(?:PED)?|XFAIL|RUN|PAUSE|CONT|START)\b(?!:\s+\d)|^\s*[✓✔√○]"
    r"|\s(?:ok|OK|PASSED|Passed|SKIPPED|XFAIL|STARTED|ignored)(?:\s+[\[(]?\s*[\d.]+\s*[%a-z]*[\])]?)?\s*$"
    r"|\] (?:PASSED|SKIPPED|XFAIL) |^\W{0,8}(?:Compiling|Download(?:ing|ed)|Building|Checking|Running) "
)
_PASS = re.compile(r"^\W{0,12}(?:PASS(?:ED)?: |OK \] |PASSED\b|ok$)|Failures: 0, Errors: 0")
_NONE_FAILED = re.compile(
    r"\b(?:0|no) (?:tests? )?(?:fail|error)\w*|\b(?:fail|error)\w*\s?[:=]\s*(?:0|null|nil|none|false)\b"
)
_WARNING = re.compile(r"(?:^|[\s\[#:])(?:warning|warn|note|help)(?:\]|:|\s[A-Z]+\d|\[)|\bWARN(?:ING)?\b|^w: ")
# The program's own logging. Passing tests provoke plenty of it, so it is weaker than a tool's verdict.
_LOGGED = re.compile(r"\d\d:\d\d:\d\d|\blevel\"?[=:]|\b(?:INFO|DEBUG|TRACE)\b")
_FRAME = re.compile(r"\s+at \S|\s*\d+: +\S+$|\s+/\S+:\d+ \+0x|\s*#\d+ +0x|\s*\.\.\. \d+ more")
_PLACE = re.compile(r"\w\.[A-Za-z]{1,5}(?::|\(|\", line |:\[)\d")
_SOURCE = re.compile(r"\s*\d*\s+\| |\s*(?:if|echo|def|fn|func|return|raise|except|try|catch|#include)\b")

_ENDING = re.compile(
    r"^##\[error\]|^::error|\bexit(?:ed with)?(?: code| status| value)?:? -?[1-9]\d*\W*$|\bBUILD FAIL"
)
_VERDICT = re.compile(
    _word("FAIL(?:ED|URES?)?|FATAL|SIG(?:SEGV|ABRT|BUS|ILL|FPE|KILL)")
    + r"|(?:^\s*|[:)\]-] |\d )(?:[Ff]atal(?: error)?|[Ee]rror|panic)(?: ?\[?[A-Z]+\d+\]?)?:"
    r"|^\s*(?:not ok |[✗✕✖✘❌●]|E {3}|[eE]: |ERROR:|\w+ Error\b|Failed\b[!:])|\d:\d+\s+error\s"
    r"|(?:\.\.\.|\*\*\*) ?(?:Failed|Timeout|Exception|\[|No rule)|<<< ERROR|: Failure$|panicked at"
    r"|\b[1-9]\d* (?:\w+ )?(?:failed|failing|failures?|errors?)\b|\b(?:Failures|Errors|Failed): [1-9]"
    r"|undefined (?:reference|symbol)|[Ss]egmentation fault|Sanitizer: |DATA RACE|Assertion\w*(?::| .*failed)"
    r"|What went wrong"
)
_DIAGNOSTIC = re.compile(
    _word("ERROR|ERR!|CRITICAL|Traceback|Caused by|Killed|Aborted")
    + r"|\w(?:Error|Exception|Failure)(?::|\s*$)|^\S+\.\w+:\d+:\d+: (?! )|\b[Ee]rror(?: \w+)?:"
    r"|^\W*(?:[Ee]xpected(?! =)|Failed|Failure)\b|\b(?:got|but was|actual)\b.*\b(?:want|expected)\b"
    r"|\b[Ee]xpected\b.*\b(?:got|but|actual|found)\b|[,;] want\b|\bwant(?:ed)?:|\bfailed(?: to|:| with)"
)
_TROUBLE = re.compile(
    _word(
        r"fail(?:ed|s|ures?|ing)?|errors?|fatal|panic|exception|assert(?:ion)?|(?:un)?expected(?! =)|aborted"
        r"|deadlock|killed|crash(?:ed)?|undefined|unresolved|cannot|can't|could(?: not|n't)|not found"
        r"|(?:does|did) not|unable|denied|refused|timed out|timeout|no such|no space|out of memory|missing"
        r"|invalid|mismatch(?:ed)?|conflicts?|violations?"
    )
)
_SUMMARY = re.compile(
    r"\b\d+ (?:\w+ )?pass(?:ed|ing)|Passed: +\d|^\W*OK(?: \(|\s*$)|\bBUILD SUCCESS|Tests run: |^ok\s+\S+\s"
)
_FAILED_DATA = re.compile(
    r"<(?:failure|error)\b|[:=] ?[\"']?(?:[Ff]ail(?:ed|ure)|[Ee]rror|FAILED|ERROR)\b"
    r"|\berror: [\"']?[A-Z]|UNMET DEP| invalid: "
)
_LABEL = re.compile(r"\b(?:job|stage)(?: name)?: \S", re.IGNORECASE)
_COMMAND = re.compile(r"(?:##\[group\]|::group::|\$ |\+ |> Task |\[INFO\] --- )")
_VARIABLE = re.compile(r"\"[^\"]*\"|'[^']*'|\u2018[^\u2019]*\u2019|`[^`]*`")
_NAME = re.compile(r"(?<!\w)(?=\w*?(?:[a-z][A-Z]|[A-Za-z]_[A-Za-z]))\w{7,}")


def grade(line: str) -> float:
    """How strongly a line reports a failure, from 0 to `VERDICT`."""
    if is_benign(line):
        return 0.0
    folded, cleared = _NONE_FAILED.subn("", line.lower())
    if _VERDICT.search(line) or _ENDING.search(line):
        value = VERDICT
    elif _DIAGNOSTIC.search(line) and not cleared:
        value = DIAGNOSTIC
    elif _TROUBLE.search(folded):
        value = TROUBLE
    else:
        return 0.1 if "warning" in folded else 0.0
    if _WARNING.search(line, 0, 160) and "DATA RACE" not in line and not line.startswith("E "):
        return value * 0.3
    if _SOURCE.match(line) or is_frame(line):
        return value * 0.3
    return value * 0.6 if _LOGGED.search(line, 0, 80) else value


def cue(line: str) -> str:
    """The words that earned a line its grade, without their numbers."""
    found = _ENDING.search(line) or _VERDICT.search(line) or _DIAGNOSTIC.search(line)
    return "".join(filter(str.isalpha, found[0][:12])) if found else ""


def is_pass(line: str) -> bool:
    """The report that closes the output of a test, or a class of tests, that passed."""
    return _PASS.search(line) is not None


def is_benign(line: str) -> bool:
    """A test that passed or plain progress, whatever words its name holds."""
    return _BENIGN.search(line) is not None


def is_ending(line: str) -> bool:
    """A runner's report that a command failed. The cause is usually just above."""
    return _ENDING.search(line) is not None


def is_frame(line: str) -> bool:
    return _FRAME.match(line) is not None


def is_cause(line: str) -> bool:
    return line.lstrip().startswith("Caused by")


def is_place(line: str) -> bool:
    """Names a file and a line in it."""
    return _PLACE.search(line) is not None


def is_summary(line: str) -> bool:
    return _SUMMARY.search(line) is not None


def is_label(line: str) -> bool:
    """Names the job or stage that the log belongs to."""
    return _LABEL.search(line) is not None


def is_command(line: str) -> bool:
    return _COMMAND.match(line) is not None


def template(line: str) -> str:
    """The fixed wording that a line starts with: its first words, less names, paths and numbers."""
    tokens = (token.strip(":,.[]()") for token in _VARIABLE.sub("", line).split())
    words = [word for word in tokens if word.isalpha() and (word[1:].islower() or word.isupper())]
    return " ".join(words[:5])


def names(line: str) -> list[str]:
    """The identifiers in a line, such as the name of a test."""
    return _NAME.findall(line)


def reports_failure(line: str) -> bool:
    """For a line of data, where a failure is a tag or a value and not a sentence."""
    return _FAILED_DATA.search(line) is not None
