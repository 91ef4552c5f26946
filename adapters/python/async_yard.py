"""`AsyncYard`, the client for asyncio. It mirrors `yard.py`."""

from typing import Self

from ..actions import agents, hosts, oversight, pi, pipes, servers, workers
from .binding import AsyncConnection, AsyncPart, PathLike, awaited, awaited_creating, awaited_for_session


class AsyncSession(AsyncPart):
    """One agent session. `name` is what requests find it by."""

    def __init__(self, connections: AsyncConnection, name: str) -> None:
        super().__init__(connections)
        self.name = name

    def __repr__(self) -> str:
        return f"<session {self.name}>"

    ask = awaited_for_session(agents.ask)
    send = awaited_for_session(agents.send)
    read = awaited_for_session(agents.read)
    stop = awaited_for_session(agents.stop)
    delete = awaited_for_session(agents.delete)


class AsyncAgents(AsyncPart):
    def __getitem__(self, name: str) -> AsyncSession:
        """A session that exists already, by its name or ID."""
        return AsyncSession(self._connections, name)

    create = awaited_creating(agents.create, AsyncSession)
    list = awaited(agents.listing)
    wait = awaited(agents.wait)
    follow = awaited(agents.follow)
    turn = awaited(agents.turn)
    answer = awaited(agents.answer)
    grant = awaited(agents.grant)


class AsyncPipes(AsyncPart):
    list = awaited(pipes.listing)
    run = awaited(pipes.run)
    run_nodes = awaited(pipes.run_nodes)
    stats = awaited(pipes.stats)


class AsyncFifos(AsyncPart):
    list = awaited(pipes.fifos)
    put = awaited(pipes.put)
    get = awaited(pipes.get)


class AsyncServers(AsyncPart):
    list = awaited(servers.listing)
    catalog = awaited(servers.catalog)
    toggle = awaited(servers.toggle)
    allow_commands = awaited(servers.allow_commands)
    login = awaited(servers.login)
    logout = awaited(servers.logout)


class AsyncWorkers(AsyncPart):
    restart = awaited(workers.restart)
    stop = awaited(workers.stop)
    log = awaited(workers.log)
    events = awaited(workers.events)


class AsyncApprovals(AsyncPart):
    list = awaited(oversight.waiting)
    standing = awaited(oversight.standing)
    approve = awaited(oversight.approve)
    deny = awaited(oversight.deny)


class AsyncHistory(AsyncPart):
    query = awaited(oversight.history)
    follow = awaited(oversight.follow)
    tree = awaited(oversight.tree)
    usage = awaited(oversight.usage)
    savings = awaited(oversight.savings)


class AsyncTokens(AsyncPart):
    list = awaited(oversight.tokens)
    create = awaited(oversight.create_token)
    revoke = awaited(oversight.revoke_token)


class AsyncPi(AsyncPart):
    list = awaited(pi.listing)
    read = awaited(pi.read)
    bash = awaited(pi.bash)
    trash = awaited(pi.trash)
    restore = awaited(pi.restore)
    release = awaited(pi.release)
    reset = awaited(pi.reset)


class AsyncHosts(AsyncPart):
    install = awaited(hosts.install)
    aliases = awaited(hosts.aliases)
    pi_bridge = awaited(hosts.pi_bridge)


class AsyncYard(AsyncPart):
    """Pipeyard from asyncio. Every method raises Fault if it fails. Cancelling a call cancels its work.

    Work runs in `folder`, by default the working directory, with the environment as it is now. `config` names
    a file instead of the nearest pipes.json, and `profile` one whose limits then apply.
    """

    def __init__(
        self, folder: PathLike | None = None, *, config: PathLike | None = None, profile: str | None = None
    ) -> None:
        connections = AsyncConnection(folder, config, profile)
        super().__init__(connections)
        self.agents = AsyncAgents(connections)
        self.pipes = AsyncPipes(connections)
        self.fifos = AsyncFifos(connections)
        self.servers = AsyncServers(connections)
        self.workers = AsyncWorkers(connections)
        self.approvals = AsyncApprovals(connections)
        self.history = AsyncHistory(connections)
        self.tokens = AsyncTokens(connections)
        self.pi = AsyncPi(connections)
        self.hosts = AsyncHosts(connections)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. The supervisor, its servers and its agents go on."""
        self._connections.close()

    call = awaited(servers.call)
    handoff = awaited(pipes.handoff)
    deliver = awaited(pipes.deliver)
    expand = awaited(pipes.expand)
    sh = awaited(pipes.sh)
    receipt = awaited(workers.receipt)
    status = awaited(workers.status)
    health = awaited(workers.health)
    metrics = awaited(workers.metrics)
    up = awaited(workers.up)
    down = awaited(workers.down)
    trust = awaited(servers.trust)
    verify = awaited(servers.verify)
