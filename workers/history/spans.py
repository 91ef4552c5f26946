"""Sends records that have ended to an OpenTelemetry collector. This needs the extra `otel`."""

import hashlib

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator

from ...bus import VERSION, codec
from ...bus.contracts.history import Record
from ...bus.contracts.transcript import Usage

_OWN_FIELDS = ("id", "kind", "caller", "session", "target", "outcome", "code", "bytes_in", "bytes_out")
_MORE_FIELDS = ("refs", "request_id", "sender", "receiver", "task")


def _number(id: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(id.encode()).digest()[:size])


class _Ids(IdGenerator):
    """A span's IDs follow from those of records, so a child can go out before its parent, or after a restart."""

    record = root = ""

    def generate_span_id(self) -> int:
        return _number(self.record, 8)

    def generate_trace_id(self) -> int:
        return _number(self.root, 16)


class Spans:
    """The SDK reads its own variables, and exports from a thread of its own."""

    def __init__(self) -> None:
        self._ids = _Ids()
        resource = Resource.create({"service.name": "pipeyard"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("pipeyard", VERSION)

    def send(self, record: Record, root: str) -> None:
        self._ids.record, self._ids.root, within = record.id, root, Context()
        if record.parent:
            flags = trace.TraceFlags(trace.TraceFlags.SAMPLED)
            parent = trace.SpanContext(_number(root, 16), _number(record.parent, 8), False, flags)
            within = trace.set_span_in_context(trace.NonRecordingSpan(parent), within)
        usage = record.usage or Usage()
        attributes = {f"pipeyard.{name}": getattr(record, name) for name in (*_OWN_FIELDS, *_MORE_FIELDS)} | {
            "pipeyard.arguments": record.arguments and codec.to_json(record.arguments),
            "pipeyard.cost": usage.cost,
            "pipeyard.currency": usage.currency,
            "gen_ai.response.model": usage.model,
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
        }
        start = int(record.time * 1e9)
        span = self._tracer.start_span(
            f"{record.kind} {record.target}".strip(),
            within,
            attributes={name: value for name, value in attributes.items() if value not in (None, "", [])},
            start_time=start,
        )
        if record.failed:
            span.set_status(trace.StatusCode.ERROR, record.reason)
        span.end(start + int((record.duration_ms or 0) * 1e6))

    def flush(self) -> None:
        self._provider.shutdown()
