"""The supervisor's status in Prometheus's text format."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..bus.contracts.jobs import JobState, TaskState
from ..bus.contracts.supervisor import Status
from ..bus.outcomes import ENDINGS
from ..bus.system.text import one_line
from . import monitoring

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_LABELS = ("worker", "kind", "key")  # two projects may each have a server of one name
_GAUGES = {
    "inflight": ("inflight", "Requests that it is working on.", 1),
    "queued": ("queued", "Requests that wait for it.", 1),
    "generation": ("generation", "Its generation.", 1),
    "rss_bytes": ("rss_bytes", "Resident memory, with all that it started.", 1),
    "p95_ms": ("latency_p95_seconds", "The 95th percentile of its last 256 requests.", 0.001),
}
_COUNTERS = {
    "calls": ("calls", "Requests answered."),
    "errors": ("errors", "Requests that ended in an error of Pipeyard's, such as a deadline."),
    "call_seconds": ("call_seconds", "Time from arrival to answer, summed."),
    "restarts": ("restarts", "Restarts."),
    "cpu_s": ("cpu_seconds", "Processor time of this generation, with all that it started."),
}


class _Snapshot(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        supervisor, workers = self._status.supervisor, self._status.workers
        yield GaugeMetricFamily("pipeyard_up", "Whether the supervisor answers.", bool(supervisor))
        yield GaugeMetricFamily(
            "pipeyard_health", "0 ok, 1 degraded, 2 down.", monitoring.health(self._status)[0]
        )
        if not supervisor:
            return
        yield GaugeMetricFamily("pipeyard_epoch", "How often a supervisor has started.", supervisor.epoch)
        yield GaugeMetricFamily("pipeyard_uptime_seconds", "Since this one started.", supervisor.uptime_s)
        yield GaugeMetricFamily("pipeyard_clients", "Connected clients.", supervisor.clients)
        yield GaugeMetricFamily(
            "pipeyard_store_error",
            "Whether the store failed in the last minute.",
            bool(supervisor.last_error),
        )
        yield CounterMetricFamily(
            "pipeyard_denials",
            "Requests denied by a rule, by the owner or for want of an answer.",
            supervisor.denials,
        )
        yield GaugeMetricFamily(
            "pipeyard_approvals_waiting", "Requests that wait for the owner.", supervisor.waiting_approvals
        )
        stuck = sum(len(worker.stuck) for worker in workers)
        yield GaugeMetricFamily("pipeyard_sessions_held", "Sessions whose queues wait for the owner.", stuck)
        tally = monitoring.job_tally(self._status)
        for name, text, known, counts in (
            ("pipeyard_jobs", "Jobs in each state.", get_args(JobState)[1:], tally.jobs),
            ("pipeyard_job_tasks", "Tasks of jobs in each state.", get_args(TaskState), tally.tasks),
        ):
            family = GaugeMetricFamily(name, text, labels=("state",))
            for state in known:
                family.add_metric([state], counts.get(state, 0))
            yield family
        turns = CounterMetricFamily("pipeyard_turns", "Agents' turns that have ended.", labels=("outcome",))
        for outcome in ENDINGS:
            turns.add_metric([outcome], supervisor.turns.get(outcome, 0))
        yield turns
        states = GaugeMetricFamily(
            "pipeyard_worker_state", "1 for the state that it is in.", labels=(*_LABELS, "state")
        )
        families = {
            key: GaugeMetricFamily(f"pipeyard_worker_{n}", text, labels=_LABELS)
            for key, (n, text, _) in _GAUGES.items()
        }
        counters = {
            key: CounterMetricFamily(f"pipeyard_worker_{n}", text, labels=_LABELS)
            for key, (n, text) in _COUNTERS.items()
        }
        for worker in workers:
            labels = [one_line(worker.name), worker.kind, worker.key]
            states.add_metric([*labels, worker.state], 1)
            for key, family in families.items():
                if getattr(worker, key) is not None:
                    family.add_metric(labels, getattr(worker, key) * _GAUGES[key][2])
            for key, counter in counters.items():
                counter.add_metric(labels, getattr(worker, key))
        yield from (states, *families.values(), *counters.values())


def exposition(status: Status) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Snapshot(status))
    return generate_latest(registry)
