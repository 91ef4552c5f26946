"""`Yard`, the blocking client. What each method does is in `actions/`; `async_yard.py` mirrors this file."""

from typing import Self

from ..actions import agents, hosts, oversight, pi, pipes, servers, workers
from .binding import BlockingConnections, Part, PathLike, blocking, blocking_creating, blocking_for_session


class Session(Part):
    """One agent session. `name` is what requests find it by."""

    def __init__(self, connections: BlockingConnections, name: str) -> None:
        super().__init__(connections)
        self.name = name

    def __repr__(self) -> str:
        return f"<session {self.name}>"

    ask = blocking_for_session(agents.ask)
    send = blocking_for_session(agents.send)
    read = blocking_for_session(agents.read)
    stop = blocking_for_session(agents.stop)
    delete = blocking_for_session(agents.delete)


class Agents(Part):
    def __getitem__(self, name: str) -> Session:
        """A session that exists already, by its name or ID."""
        return Session(self._connections, name)

    create = blocking_creating(agents.create, Session)
    list = blocking(agents.listing)
    wait = blocking(agents.wait)
    follow = blocking(agents.follow)
    turn = blocking(agents.turn)
    answer = blocking(agents.answer)
    grant = blocking(agents.grant)


class Pipes(Part):
    list = blocking(pipes.listing)
    run = blocking(pipes.run)
    run_nodes = blocking(pipes.run_nodes)
    stats = blocking(pipes.stats)


class Fifos(Part):
    list = blocking(pipes.fifos)
    put = blocking(pipes.put)
    get = blocking(pipes.get)


class Servers(Part):
    list = blocking(servers.listing)
    catalog = blocking(servers.catalog)
    toggle = blocking(servers.toggle)
    allow_commands = blocking(servers.allow_commands)
    login = blocking(servers.login)
    logout = blocking(servers.logout)


class Workers(Part):
    restart = blocking(workers.restart)
    stop = blocking(workers.stop)
    log = blocking(workers.log)
    events = blocking(workers.events)


class Approvals(Part):
    list = blocking(oversight.waiting)
    standing = blocking(oversight.standing)
    approve = blocking(oversight.approve)
    deny = blocking(oversight.deny)


class History(Part):
    query = blocking(oversight.history)
    follow = blocking(oversight.follow)
    tree = blocking(oversight.tree)
    usage = blocking(oversight.usage)
    savings = blocking(oversight.savings)


class Tokens(Part):
    list = blocking(oversight.tokens)
    create = blocking(oversight.create_token)
    revoke = blocking(oversight.revoke_token)


class Pi(Part):
    list = blocking(pi.listing)
    read = blocking(pi.read)
    bash = blocking(pi.bash)
    trash = blocking(pi.trash)
    restore = blocking(pi.restore)
    release = blocking(pi.release)
    reset = blocking(pi.reset)


class Hosts(Part):
    install = blocking(hosts.install)
    aliases = blocking(hosts.aliases)
    pi_bridge = blocking(hosts.pi_bridge)


class Yard(Part):
    """Pipeyard from Python. Every method raises Fault if it fails. Threads may share one.

    Work runs in `folder`, by default the working directory, with the environment as it is now. `config` names
    a file instead of the nearest pipes.json, and `profile` one whose limits then apply.
    """

    def __init__(
        self, folder: PathLike | None = None, *, config: PathLike | None = None, profile: str | None = None
    ) -> None:
        connections = BlockingConnections(folder, config, profile)
        super().__init__(connections)
        self.agents = Agents(connections)
        self.pipes = Pipes(connections)
        self.fifos = Fifos(connections)
        self.servers = Servers(connections)
        self.workers = Workers(connections)
        self.approvals = Approvals(connections)
        self.history = History(connections)
        self.tokens = Tokens(connections)
        self.pi = Pi(connections)
        self.hosts = Hosts(connections)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. The supervisor, its servers and its agents go on."""
        self._connections.close()

    call = blocking(servers.call)
    handoff = blocking(pipes.handoff)
    deliver = blocking(pipes.deliver)
    expand = blocking(pipes.expand)
    sh = blocking(pipes.sh)
    receipt = blocking(workers.receipt)
    status = blocking(workers.status)
    health = blocking(workers.health)
    metrics = blocking(workers.metrics)
    up = blocking(workers.up)
    down = blocking(workers.down)
    trust = blocking(servers.trust)
    verify = blocking(servers.verify)
