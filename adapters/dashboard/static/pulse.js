// The supervisor's status, asked for every second, and the samples that the charts are drawn from.

import { ask } from "./api.js";
import { now } from "./format.js";

const MOST_SAMPLES = 180;
const SAMPLE_SECONDS = 0.9;

/** `link` is connecting, live, down (the supervisor), lost (`pipeyard ui`) or locked. Only live is current. */
export const pulse = { link: "connecting", reason: "", status: null, health: null, seen: null, samples: [] };

export async function beat() {
  try {
    const [status, health] = await Promise.all([ask("status"), ask("health")]);
    if (status.supervisor && !status.supervisor.draining && health.status !== "down") {
      Object.assign(pulse, { link: "live", status, health, seen: now() });
    } else {
      Object.assign(pulse, { link: "down", reason: status.supervisor?.draining ? "it is shutting down" : status.reason });
    }
  } catch (fault) {
    pulse.link = fault.code === "UNKNOWN_TOKEN" ? "locked" : "lost";
  }
  if (now() - (pulse.samples.at(-1)?.time ?? 0) < SAMPLE_SECONDS) return;
  const isLive = pulse.link === "live";
  const workers = new Map(isLive ? pulse.status.workers.map((worker) => [worker.key, worker]) : []);
  pulse.samples.push({ time: now(), epoch: isLive ? pulse.status.supervisor.epoch : null, workers });
  pulse.samples.splice(0, pulse.samples.length - MOST_SAMPLES);
}

const total = (values) => values.reduce((sum, value) => sum + value, 0);

/** Calls a second, mean latency and memory of the workers that pass `test`. What was not measured is null. */
export function series(test) {
  const points = pulse.samples.map((sample, index) => {
    const before = pulse.samples[index - 1];
    const workers = [...sample.workers.values()].filter(test);
    const memory = total(workers.map((worker) => worker.rss_bytes)) || null;
    if (sample.epoch === null || sample.epoch !== before?.epoch) return { memory };
    const gain = (field) => total(workers.map((w) => Math.max(0, w[field] - (before.workers.get(w.key)?.[field] ?? 0))));
    const calls = gain("calls");
    return { memory, rate: calls / (sample.time - before.time), latency: calls ? (1000 * gain("call_seconds")) / calls : null };
  });
  const line = (name) => points.map((point) => point[name] ?? null);
  return { rate: line("rate"), latency: line("latency"), memory: line("memory") };
}
