/** Gathers the data of `drover report`, within a limit on its size, and without secrets. */

import { STREAMS } from '../model/attempt.ts';
import { OTHER_FAILURES } from '../model/statistics.ts';
import { parseTaskLine } from '../model/tasks.ts';
import { KIB, MIB } from '../model/units.ts';
import { toPlainJson } from '../model/value.ts';
import type { AttemptOutput, ReportData, TaskQuery } from '../model/views.ts';
import { isUnderWay } from '../model/views.ts';
import { readReferredValues } from '../results/value-json.ts';
import { checkRecognizable, findFingerprinted, readFingerprints } from '../secrets/fingerprints.ts';
import { Redactor } from '../secrets/redactor.ts';
import { readWhereJson } from '../store/read/pilots.ts';
import { readTask, type StoredResult } from '../store/read/results.ts';
import type { Observation } from './observation.ts';
import type { RunMonitor } from './run-monitor.ts';
import { buildTaskDetail, formatTaskCommand, readAttemptOutput, readHistories } from './task-views.ts';

const MAX_TIMELINES = 4;
const MAX_TASKS = { failed: 1000, skipped: 200, running: 200, any: 3000 };
const MAX_ATTEMPTS = 20;
const OUTPUT_CHARS = 2 * KIB;
/** More is read than is shown, so that a secret is still whole, and has its name, where the cut goes through it. */
const READ_BYTES = 6 * KIB;
/** This limit is on JSON in which each `<` takes six bytes. */
const MAX_TASKS_BYTES = 5 * MIB;
/** These members hold Drover's own words, which are no secrets. In a span of the timeline, which is an array, the verdict is at 5. */
const UNREDACTED_KEYS = new Set(['state', 'verdict', 'kind', '5', 'startedAt', 'updatedAt', 'deadline']);

const countJsonBytes = (value: unknown): number => Buffer.byteLength(JSON.stringify(value).replaceAll('<', '\\u003c'));

export async function buildReport(monitor: RunMonitor, refreshMs: number | null): Promise<ReportData> {
  const overview = await monitor.overview(true);
  const report: ReportData = {
    overview,
    timelines: [],
    tasks: [],
    outputs: {},
    refreshMs: isUnderWay(overview.status) ? refreshMs : null,
  };
  do report.timelines.push(await monitor.timeline(report.timelines.length));
  while (report.timelines.length < Math.min(MAX_TIMELINES, report.timelines[0]?.pages ?? 0));

  const { failures, recentFailures, durations, status } = overview;
  const linked = [
    ...status.longestRunning,
    ...failures.flatMap(({ examples }) => examples),
    ...recentFailures,
    ...(durations?.slowest ?? []),
  ];
  const numbers = new Set(linked.map(({ task }) => task));
  for (const state of ['failed', 'skipped', 'running', undefined] satisfies TaskQuery['state'][]) {
    if (state && status.tasks[state] === 0) continue;
    for (const { task } of (await monitor.tasks({ state }, MAX_TASKS[state ?? 'any'])).tasks) numbers.add(task);
  }
  return monitor.observe(undefined, async (seen) => {
    const rows = [...numbers].flatMap((task) => readTask(seen.store, seen.run.id, task) ?? []);
    await addTasks(report, seen, rows);
    return withoutSecrets(report, buildRedactor(report, seen, rows));
  });
}

/** Adds tasks, with the output of their last attempts, until the report is full. */
async function addTasks(report: ReportData, seen: Observation, rows: StoredResult[]): Promise<void> {
  const histories = await readHistories(seen, rows);
  let bytes = 0;
  for (const row of rows) {
    const history = (histories.get(row.task) ?? []).slice(-MAX_ATTEMPTS);
    const detail = buildTaskDetail(seen, row, history);
    if (row.state === 'waiting') detail.explanation = [];
    const outputs: Record<number, AttemptOutput> = {};
    for (const attempt of history)
      outputs[attempt.attemptId] = await readAttemptOutput(seen.store, attempt, attempt.attemptId, READ_BYTES);
    bytes += countJsonBytes([detail, Object.values(outputs).map((output) => shortenOutput(output))]);
    if (bytes > MAX_TASKS_BYTES) break;
    report.tasks.push(detail);
    Object.assign(report.outputs, outputs);
  }
  report.tasks.sort((a, b) => a.task - b.task);
}

/** Secrets are looked for in the run's spec, its sites' options, this environment, the tasks and the report's own text. */
function buildRedactor(report: ReportData, { store, run: { id, spec } }: Observation, rows: StoredResult[]): Redactor {
  checkRecognizable(store.folder, spec);
  const redactor = new Redactor(spec, process.env);
  redactor.addData(JSON.parse(readWhereJson(store)));
  const seen = new Set<string>();
  for (const text of [spec.function?.setupArgs ?? '', ...rows.map(({ input }) => input)])
    for (const value of readReferredValues(store.folder, text, seen)) redactor.addData(value);
  for (const row of rows) {
    const { env } = spec.shape.tasks ? parseTaskLine(row.input) : (readTask(store, id, row.task)?.taskOptions ?? {});
    const variables = Object.entries(env ?? {}).filter(([, value]) => value !== null);
    const own = Object.fromEntries(variables.map(([name, value]) => [name, String(value)]));
    redactor.addVariables(own);
    redactor.addData(JSON.parse(toPlainJson(row.input)));
    redactor.addCommand(formatTaskCommand(spec, row) ?? '', own);
  }
  const texts = new Set<string>();
  JSON.stringify(report, (_key, value: unknown) => {
    if (typeof value === 'string') texts.add(value);
    return value;
  });
  for (const text of texts) redactor.addOutput(text);
  for (const value of findFingerprinted(readFingerprints(store.folder), [...texts].join('\n'))) redactor.add(value);
  return redactor;
}

/** A report has the start of an attempt's result, and the ends of its streams. */
function shortenOutput(output: AttemptOutput, redact = (text: string): string => text): AttemptOutput {
  const result = output.result === null ? null : redact(output.result);
  const isLong = result !== null && result.length > OUTPUT_CHARS;
  const short = { ...output, result: isLong ? `${result.slice(0, OUTPUT_CHARS)}…` : result };
  for (const stream of STREAMS) {
    const { text: whole, styles, omitted } = output[stream];
    const text = redact(whole);
    const cut = Math.max(0, text.length - OUTPUT_CHARS);
    short[stream] = {
      text: text.slice(cut).toWellFormed(),
      omitted: omitted + Buffer.byteLength(text.slice(0, cut)),
      // Redaction moves the text under its styles.
      styles: (text === whole ? styles : undefined)
        ?.filter(({ to }) => to > cut)
        .map((style) => ({ ...style, from: Math.max(0, style.from - cut), to: style.to - cut })),
    };
  }
  return short;
}

function withoutSecrets({ outputs, ...rest }: ReportData, redactor: Redactor): ReportData {
  // A key has what is left of a message without its numbers, which would no longer be recognised.
  const keys = new Map(
    rest.overview.failures.map(({ key }, index) => [key, key === OTHER_FAILURES ? key : String(index)]),
  );
  const redact = (key: string, value: unknown): unknown => {
    if (typeof value !== 'string' || UNREDACTED_KEYS.has(key)) return value;
    return key === 'key' || key === 'failure' ? (keys.get(value) ?? OTHER_FAILURES) : redactor.redact(value);
  };
  const shown = Object.entries(outputs).map(([attemptId, output]) => [
    attemptId,
    output && shortenOutput(output, (text) => redactor.redact(text)),
  ]);
  return { ...JSON.parse(JSON.stringify(rest, redact)), outputs: Object.fromEntries(shown) };
}
