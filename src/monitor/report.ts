/** All that a report shows, within its size, and without secrets. */
import { STREAMS } from '../model/attempt.ts';
import { OTHER_FAILURES } from '../model/statistics.ts';
import { KIB, MIB } from '../model/units.ts';
import type { AttemptOutput, ReportData, TaskQuery } from '../model/views.ts';
import { readFingerprints, recognize } from '../secrets/fingerprints.ts';
import type { Redactor } from '../secrets/redactor.ts';
import { folderOfRun } from '../store/layout.ts';
import type { RunMonitor } from './run-monitor.ts';

const MAX_TIMELINES = 4;
const MAX_TASKS = { failed: 1000, skipped: 200, running: 200, any: 3000 };
const OUTPUT_CHARS = 2 * KIB;
/** More is read than is shown, so that a secret is still whole, and has its name, where the cut goes through it. */
const READ_BYTES = 6 * KIB;
/** Of JSON, in which each `<` takes six bytes. */
const MAX_TASKS_BYTES = 5 * MIB;
/** These members hold Drover's own words. In a bar of the timeline, which is an array, the verdict is at 5. */
const OURS = new Set(['state', 'verdict', 'kind', '5', 'startedAt', 'updatedAt', 'deadline']);

const bytesOf = (value: unknown): number => Buffer.byteLength(JSON.stringify(value).replaceAll('<', '\\u003c'));

export async function buildReport(sight: RunMonitor, refreshMs: number | null): Promise<ReportData> {
  const overview = await sight.overview(true);
  const snapshot: ReportData = {
    overview,
    timelines: [],
    tasks: [],
    outputs: {},
    refreshMs: overview.status.state === 'running' ? refreshMs : null,
  };
  do snapshot.timelines.push(await sight.timeline(snapshot.timelines.length));
  while (snapshot.timelines.length < Math.min(MAX_TIMELINES, snapshot.timelines[0]?.pages ?? 0));

  const numbers = new Set(
    [
      ...overview.failures.flatMap(({ examples }) => examples),
      ...overview.recentFailures,
      ...(overview.durations?.slowest ?? []),
    ].map(({ task }) => task),
  );
  for (const state of ['failed', 'skipped', 'running', undefined] satisfies TaskQuery['state'][]) {
    if (state && overview.status.tasks[state] === 0) continue;
    for (const { task } of (await sight.tasks({ state }, MAX_TASKS[state ?? 'any'])).tasks) numbers.add(task);
  }
  let bytes = 0;
  await sight.details([...numbers], READ_BYTES, (detail, outputs) => {
    bytes += bytesOf([detail, outputs.map(([, output]) => shortened(output))]);
    if (bytes > MAX_TASKS_BYTES) return false;
    snapshot.tasks.push(detail);
    Object.assign(snapshot.outputs, Object.fromEntries(outputs));
    return true;
  });
  snapshot.tasks.sort((a, b) => a.task - b.task);

  const secrets = await sight.secretsOf([...numbers]);
  const texts = [...textsIn(snapshot)];
  for (const text of texts) secrets.addOutput(text);
  for (const value of recognize(readFingerprints(folderOfRun(sight.name)), texts.join('\n'))) secrets.add(value);
  return withoutSecrets(snapshot, secrets);
}

function textsIn(snapshot: ReportData): Set<string> {
  const texts = new Set<string>();
  JSON.stringify(snapshot, (_key, value: unknown) => {
    if (typeof value === 'string') texts.add(value);
    return value;
  });
  return texts;
}

/** The output as the report has it: the start of its result, and the ends of its streams. */
function shortened(output: AttemptOutput, hide = (text: string): string => text): AttemptOutput {
  const result = output.result === null ? null : hide(output.result);
  const short = {
    ...output,
    result: result && result.length > OUTPUT_CHARS ? `${result.slice(0, OUTPUT_CHARS)}…` : result,
  };
  for (const stream of STREAMS) {
    const { text: whole, styles, omitted } = output[stream];
    const text = hide(whole);
    const cut = Math.max(0, text.length - OUTPUT_CHARS);
    short[stream] = {
      text: text.slice(cut).toWellFormed(),
      omitted: omitted + Buffer.byteLength(text.slice(0, cut)),
      // Hiding moves the text under its styles.
      styles: (text === whole ? styles : undefined)
        ?.filter(({ to }) => to > cut)
        .map((style) => ({ ...style, from: Math.max(0, style.from - cut), to: style.to - cut })),
    };
  }
  return short;
}

function withoutSecrets({ outputs, ...rest }: ReportData, secrets: Redactor): ReportData {
  // A key has what is left of a message without its numbers, which would no longer be recognised.
  const keys = new Map(
    rest.overview.failures.map(({ key }, index) => [key, key === OTHER_FAILURES ? key : String(index)]),
  );
  const hide = (key: string, text: string): string =>
    key === 'key' || key === 'failure' ? (keys.get(text) ?? OTHER_FAILURES) : secrets.redact(text);
  const shown = Object.entries(outputs).map(([attemptId, output]) => [
    attemptId,
    output && shortened(output, (text) => secrets.redact(text)),
  ]);
  return {
    ...JSON.parse(
      JSON.stringify(rest, (key, value: unknown) =>
        typeof value === 'string' && !OURS.has(key) ? hide(key, value) : value,
      ),
    ),
    outputs: Object.fromEntries(shown),
  };
}
