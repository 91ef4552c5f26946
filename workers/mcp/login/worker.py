"""A worker of its own, so that the SDK's memory is given back when the login is over."""

import os

from ....bus import codec, errors
from ....bus.contracts import login
from ....bus.contracts.directory import Lookup
from ....bus.errors import Fault
from ....bus.wire import Route
from ...config import servers
from ...config.launch import Launch
from ...config.loader import Config
from ...config.logins import Login
from ...runtime.worker import Job, Worker
from . import oauth


class LoginWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self.bind(login.LOGIN, self._change)
        self.bind(login.LOGOUT, self._change)

    async def _change(self, lookup: Lookup, job: Job) -> Route:
        """A note carries the address to open. The reply is the server's route."""
        route = servers.find(Config(job.context), lookup.server).reach()
        launch = codec.decode(route.config, Launch)
        if launch.oauth is None:
            why = (
                "its config gives other credentials, or turns OAuth off" if launch.url else "it is not remote"
            )
            raise Fault(errors.INVALID_ARGUMENT, f"There is no login for {lookup.server}: {why}.")
        os.environ.update(launch.env)

        async def open_url(url: str) -> None:
            job.note(url)

        entry = Login(lookup.server, launch)
        await (oauth.log_in(entry, open_url) if job.op == login.LOGIN.name else oauth.log_out(entry))
        return route
