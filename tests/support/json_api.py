"""A plain client of the JSON API."""

import json
import sys
from contextlib import contextmanager

import httpx2

from .yard import FIXTURES


class Api:
    def __init__(self, url, token):
        self.url, self.token = url, token
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self.http = httpx2.Client(
            base_url=f"{url}/api/v1/", headers=headers, timeout=120, trust_env=False, verify=False
        )

    @classmethod
    def of_front(cls, yard, *flags):
        return cls(yard.http(*flags), (yard.state / "http-token").read_text().strip())

    @classmethod
    def of_owner(cls, yard):
        process = yard.start(program=(sys.executable, str(FIXTURES / "owner_api.py")), stderr=None)
        return cls(process.stdout.readline().decode().strip(), "owner")

    def __call__(self, endpoint, /, **arguments):
        response = self.http.post(endpoint, json=arguments)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, endpoint, /, **arguments):
        """The status and the code."""
        response = self.http.post(endpoint, json=arguments)
        assert response.json().keys() == {"code", "message"}, response.text
        return response.status_code, response.json()["code"]

    @contextmanager
    def events(self, **params):
        """Each event after the first, as its name, its ID and its data."""

        def parse(lines):
            fields = {}
            for line in lines:
                key, _, value = line.partition(": ")
                fields[key] = value
                if not line:
                    if "event" in fields:
                        yield fields["event"], fields.get("id"), json.loads(fields["data"])
                    fields = {}

        with self.http.stream("GET", "events", params=params) as response:
            events = parse(response.iter_lines())
            assert next(events)[0] == "ready"
            yield events
