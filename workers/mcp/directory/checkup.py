"""What a caller's config means for health. This reads files, and starts nothing."""

from ....bus import rules
from ....bus.context import Context
from ....bus.contracts.directory import Checkup
from ....bus.contracts.supervisor import WorkerStatus
from ....bus.errors import Fault
from ....bus.system.repositories import in_project
from ...config import agent_entries, entry_marks, servers
from ...config.document import Problem
from ...config.loader import Config


def check(context: Context, instances: list[WorkerStatus]) -> Checkup:
    try:
        config = Config(context, tolerant=True)
    except Fault as fault:
        return Checkup([fault.message], [])
    folders = (config.project, in_project(config.project))
    outdated = [worker.key for worker in instances if entry_marks.is_outdated(worker.entry, config, folders)]
    # A monitor may lack the variables or the PATH with which others run a server well.
    serving = {
        worker.name
        for worker in instances
        if worker.state == "ready" and worker.key not in outdated and worker.scope in (None, *folders)
    }
    known = rules.permitted_servers(servers.resolve_all(config)).values()
    problems = [*(fault.message for fault in config.failures), *config.unreadable]
    problems += (
        f"{server.name} cannot be used ({server.problem})"
        for server in known
        if server.enabled and server.problem and server.name not in serving
    )
    problems += (
        f"the pipe {name} cannot be used ({problem})"
        for name, entry in config.pipes.items()
        if not rules.is_denied(rules.named_target("pipe", name))
        for problem in [problem for problem in entry.problems if problem.fatal][:1]
    )
    flaws: list[Problem] = []
    for name, document in () if rules.current_profiles() else agent_entries.declared(config).items():
        agent_entries.entry_in(document, name, flaws)
    problems += (str(flaw) for flaw in flaws if flaw.fatal)
    namesakes = entry_marks.namesakes({worker.key: worker.entry for worker in instances}, config, folders)
    return Checkup(list(dict.fromkeys(problems)), outdated, namesakes)
