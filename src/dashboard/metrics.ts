/** `/metrics` for Prometheus. No label has a task, a worker or a run in it, so the series are few. */
import { Hono } from 'hono';
import { Counter, exponentialBuckets, Gauge, Histogram, Registry } from 'prom-client';
import { sumBy } from '../model/sum.ts';
import type { StepOutcome } from '../model/tasks.ts';
import { SECOND_MS } from '../model/units.ts';
import type { GaugeValues, MetricsSource } from '../server/metrics-source.ts';
import { hasToken, LOOPBACK, listen, newToken } from './http-listener.ts';

const OUTCOMES = ['done', 'failed', 'suspended', 'interrupted', 'lost', 'superseded', 'cancelled'];
const WORKER_STATES = ['idle', 'busy', 'draining', 'disconnected'];
const PILOT_STATES = ['submitting', 'unconfirmed', 'queued', 'starting', 'running', 'draining', 'ending'];

/** Each scrape gets new gauges, so that no label outlasts its site. */
function setGauges(registry: Registry, values: GaugeValues): void {
  const { runs, pausedRuns, tasks, workers, sites, pilots, leftMs, dueAtMs = 0 } = values;
  const gauge = (name: string, help: string, ...labelNames: string[]): Gauge => {
    registry.removeSingleMetric(`drover_${name}`);
    return new Gauge({ name: `drover_${name}`, help, labelNames, registers: [registry] });
  };
  gauge('runs', 'Runs that are live.').set(runs);
  gauge('runs_paused', 'Live runs that are paused.').set(pausedRuns);
  const taskGauge = gauge('tasks', 'Tasks of the live runs.', 'state');
  for (const [state, count] of Object.entries(tasks)) taskGauge.set({ state }, count);
  const workerGauge = gauge('workers', 'Workers.', 'state');
  for (const state of WORKER_STATES)
    workerGauge.set({ state }, workers.filter((worker) => worker.state === state).length);
  const slotGauge = gauge('slots', 'Slots that have a task, and slots that could take one.', 'state');
  const available = workers.filter(({ state }) => state === 'idle' || state === 'busy');
  slotGauge.labels('busy').set(sumBy(workers, ({ running }) => running));
  slotGauge.labels('idle').set(sumBy(available, ({ slots, running }) => slots - running));
  const pilotGauge = gauge('pilots', 'Pilots that have not ended.', 'site', 'state');
  const wantedGauge = gauge('pilots_wanted', 'Pilots that the scheduler wants.', 'site');
  for (const { name: site, wanted } of sites) {
    for (const state of PILOT_STATES)
      pilotGauge.set({ site, state }, pilots.filter((pilot) => pilot.site === site && pilot.state === state).length);
    wantedGauge.set({ site }, wanted ?? 0);
  }
  const timeLeft = gauge('time_left_seconds', 'The time until the last live run ends, or 0 if that is not known.');
  timeLeft.set(Number.isNaN(leftMs) ? 0 : leftMs / SECOND_MS);
  gauge('deadline_timestamp_seconds', 'When the earliest run is due, or 0.').set(dueAtMs / SECOND_MS);
}

type CounterByLabel = Record<string, Counter.Internal | undefined>;

function countAttempts(metricsSource: MetricsSource, registry: Registry): void {
  const registers = [registry];
  const counter = (name: string, help: string, label: string, values: string[]): CounterByLabel => {
    const metric = new Counter({ name: `drover_${name}_total`, help, labelNames: [label], registers });
    for (const value of values) metric.labels(value).inc(0);
    return Object.fromEntries(values.map((value) => [value, metric.labels(value)]));
  };
  const attempts = counter('attempts', 'Attempts that have ended.', 'outcome', OUTCOMES);
  const steps = counter('steps', 'Steps that have ended.', 'outcome', ['done', 'failed']);
  const io = counter('io_bytes', 'Bytes that tasks have read and written.', 'direction', ['read', 'write']);
  const output = counter('output_bytes', 'Bytes that tasks have printed.', 'stream', ['stdout', 'stderr']);
  const times = new Histogram({
    name: 'drover_task_duration_seconds',
    help: 'The time of each attempt that succeeded or failed.',
    buckets: exponentialBuckets(2 ** -10, 2, 30),
    registers,
  });
  const add = (to: Counter.Internal | undefined, amount: number | null): void => {
    if (amount && amount > 0) to?.inc(amount);
  };
  metricsSource.onAttempts((ended) => {
    const counts = new Map<string, number>();
    for (const { verdict, outcome, attempt } of ended) {
      if (attempt === 0) continue;
      counts.set(verdict, (counts.get(verdict) ?? 0) + 1);
      if (verdict === 'done' || verdict === 'failed') times.observe(outcome.seconds);
      add(io.read, outcome.readBytes);
      add(io.write, outcome.writeBytes);
      add(output.stdout, outcome.stdoutBytes);
      add(output.stderr, outcome.stderrBytes);
      const own: StepOutcome[] = outcome.steps ? JSON.parse(outcome.steps) : [];
      for (const { exitCode } of own) add(exitCode === 0 ? steps.done : steps.failed, 1);
    }
    for (const [verdict, count] of counts) add(attempts[verdict], count);
  });
}

export interface MetricsServer {
  /** The hint gives the user the address and the token. */
  scrapeHint: string;
  measure(metricsSource: MetricsSource): void;
}

/** The server listens before there is anything to measure, so that a port in use stops the run before that is stored. */
export async function serveMetrics(port: number, bind: string | undefined): Promise<MetricsServer> {
  const given = process.env.DROVER_METRICS_TOKEN;
  // Tasks inherit the environment, and may print it.
  delete process.env.DROVER_METRICS_TOKEN;
  const token = given || newToken();
  const registry = new Registry();
  let source: MetricsSource | undefined;
  const app = new Hono();
  app
    .use(async (context, next) =>
      hasToken(context, token)
        ? next()
        : context.text('It needs its token as a bearer.\n', 401, { 'WWW-Authenticate': 'Bearer' }),
    )
    .get('/metrics', async (context) => {
      if (source) setGauges(registry, source.readGauges());
      return context.body(await registry.metrics(), 200, { 'Content-Type': registry.contentType });
    });
  const host = bind ?? (process.env.DROVER_BIND || LOOPBACK);
  const listening = await listen(app, host, port);
  const url = `http://${host.includes(':') ? `[${host}]` : host}:${listening.port}/metrics`;
  return {
    scrapeHint: `metrics are at ${url}, with ${given ? '$DROVER_METRICS_TOKEN as the bearer token' : `the bearer token ${token}`}`,
    measure(metricsSource) {
      source = metricsSource;
      countAttempts(metricsSource, registry);
    },
  };
}
