"""The facts about a session's work that go with its handoffs."""

from msgspec import structs

from ....bus import errors
from ....bus.context import Context
from ....bus.contracts.agents import Work
from ....bus.errors import Fault
from ....bus.system import repositories
from ..sandbox import confinement
from ..store import SessionRecord
from . import changes, making, moves


async def of(session: SessionRecord, context: Context) -> Work:
    """What git cannot tell is named in a notice."""
    work = Work(folder=session.folder)
    try:
        session = await moves.followed(session, context.env)
        work.folder, is_lost = session.folder, making.is_lost(session)
        work.notices += await confinement.exchange(session, context.env)
        if not (
            folder := session.worktree.project
            if session.worktree and is_lost
            else confinement.checkout_of(session)
        ):
            return work
        git = await changes.inert_git(session, folder, context)
        if not repositories.checkout_around(git.folder) or not await git.ask("rev-parse", "--git-dir"):
            return work
        work.branch = session.branch if is_lost else await git.ask("symbolic-ref", "-q", "--short", "HEAD")
        work.head = await git.commit_of(f"refs/heads/{session.branch}" if is_lost else "HEAD")
        with errors.unless(errors.LIMIT_EXCEEDED):
            work.changes = await changes.of(session, context, with_patch=True, passed_on=True)
        if not work.changes:
            work.changes = await changes.of(session, context, with_patch=False, passed_on=True)
            work.notices.append("The diff is too large to keep.")
        if work.head:
            log = await git.names(
                "log", "--no-show-signature", "--format=%h %s", work.head, "--not", work.changes.base, "--"
            )
            work.commits = [(line.partition(" ")[0], line.partition(" ")[2]) for line in log]
        if not is_lost:
            since = work.head or work.changes.base
            is_same = since == work.changes.base
            since_head = (
                work.changes
                if is_same
                else await changes.of(
                    structs.replace(session, base=since), context, with_patch=False, passed_on=True
                )
            )
            work.uncommitted = [file.path for file in since_head.files]
    except Fault as fault:
        work.changes = None
        work.notices.append(f"Its changes could not be read. {fault.message}")
    return work
