"""What Pipeyard saw of a sending session's work, in words for the receiver."""

from ...bus.contracts.agents import ChangedFile, Work
from ...bus.system.text import one_line

_MOST_COMMITS = 20
_MOST_FILES = 40


def text_of(sender: str, work: Work, diff_ref: str, *, redacted: bool) -> str:
    """If the handoff is `redacted`, nothing that the session wrote is given, not even the name of a file or a branch."""
    lines = [f"Folder: {work.folder}"]
    if changes := work.changes:
        at = f"at {work.head[:12]}" if work.head else "with no commit yet"
        branch = ("left out" if redacted else work.branch) if work.branch else "none"
        lines.append(f"Branch: {branch}, {at}. The work began at {changes.base[:12]}.")
        uncommitted, changed = set(work.uncommitted), {file.path for file in changes.files}
        files = [_file(file, file.path in uncommitted) for file in changes.files]
        files += [
            f"{path} (as it was at first, but not committed so)" for path in sorted(uncommitted - changed)
        ]
        commits = [id if redacted else f"{id} {one_line(subject, 100)}" for id, subject in work.commits]
        lines += _listed(f"Commits: {len(commits)}", commits, _MOST_COMMITS)
        counts = f"Changed files: {len(changes.files)}, and uncommitted: {len(uncommitted)}"
        lines += _listed(counts, [] if redacted else files, _MOST_FILES)
        lines += [f"The whole diff is ref {diff_ref}."] * bool(diff_ref)
        lines += ["The diff is left out, as this handoff is redacted."] if redacted else changes.notices
    shown = (" " * 2 * line.startswith(" ") + one_line(line, 500) for line in (*lines, *work.notices))
    return "\n".join([f"[What Pipeyard saw of the work of {sender}]", *shown])


def _file(file: ChangedFile, is_uncommitted: bool) -> str:
    return f"{file.name()} ({file.counts()}{', uncommitted' * is_uncommitted})"


def _listed(heading: str, items: list[str], most: int) -> list[str]:
    more = [f"and {len(items) - most} more"] * (len(items) > most)
    return [heading, *(f"  {item}" for item in (*items[:most], *more))]
