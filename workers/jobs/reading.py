"""What a job, or one of its tasks, has changed."""

from ...bus import errors
from ...bus.contracts import agents, job_sessions
from ...bus.errors import Refused
from ...bus.system.limits import exceeded, limit
from ..agents.worktrees.changes import count_commits
from .rules.progress import Progress
from .steps import branches, turns
from .steps.of_tasks import difference, start_of
from .steps.site import Stage


async def changes(stage: Stage, progress: Progress, task: str | None, *, with_patch: bool) -> agents.Changes:
    """A task that has its worktree shows what is uncommitted too. Raises Fault."""
    git, site = stage.git, stage.site
    if task is None:
        base, commit = site.base, progress.job.tip or site.base
    elif (now := progress.tasks[task]).merged_as:
        base, commit = (await git.run("merge-base", f"{now.merged_as}^1", now.commit)).strip(), now.commit
    elif commit := await branches.tip_of(git, site.branch(task)) or now.commit:
        base = await start_of(stage, commit)
        with errors.unless(errors.NOT_FOUND):
            wanted = job_sessions.Diff(site.id, site.session(task).name, base, with_patch)
            return await turns.ask(stage, job_sessions.DIFF, wanted)
    else:
        return agents.Changes(site.base)
    found = await difference(git, base, commit, with_patch=with_patch)
    found.commits = await count_commits(git, base, commit)
    if len(found.patch) > limit("MAX_ANSWER_BYTES"):
        too_large = exceeded("MAX_ANSWER_BYTES", "The size of the diff")
        raise Refused(too_large.code, f"{too_large.message} See `git diff {base[:12]} {commit[:12]}`.")
    return found
