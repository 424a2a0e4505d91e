/** All that a report shows, within its size, and without the secrets that the run was given. */
import { OTHER_FAILURES } from '../../model/digest.ts';
import { KIB, MIB } from '../../model/units.ts';
import type { Snapshot, TaskQuery } from '../../model/views.ts';
import { Secrets } from './secrets.ts';
import type { Sight } from './sight.ts';

const MAX_TIMELINES = 4;
const MAX_TASKS = { failed: 1000, skipped: 200, running: 200, any: 3000 };
const OUTPUT_BYTES = 2 * KIB;
/** Of JSON, in which each `<` takes six bytes. */
const MAX_TASKS_BYTES = 5 * MIB;

const bytesOf = (value: unknown): number => Buffer.byteLength(JSON.stringify(value).replaceAll('<', '\\u003c'));

export async function snapshotOf(
  sight: Sight,
  refreshMs: number | null,
  warn: (message: string) => void,
): Promise<Snapshot> {
  const overview = await sight.overview(true);
  const snapshot: Snapshot = {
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
      ...(overview.spread?.slowest ?? []),
    ].map(({ task }) => task),
  );
  for (const state of ['failed', 'skipped', 'running', undefined] satisfies TaskQuery['state'][]) {
    if (state && overview.status.tasks[state] === 0) continue;
    for (const { task } of (await sight.tasks({ state }, MAX_TASKS[state ?? 'any'])).tasks) numbers.add(task);
  }
  let bytes = 0;
  await sight.details([...numbers], OUTPUT_BYTES, (detail, outputs) => {
    if ((bytes += bytesOf([detail, outputs])) > MAX_TASKS_BYTES) return false;
    snapshot.tasks.push(detail);
    Object.assign(snapshot.outputs, Object.fromEntries(outputs));
    return true;
  });
  snapshot.tasks.sort((a, b) => a.task - b.task);
  const secrets = new Secrets();
  for (const [name, value = ''] of Object.entries(process.env)) secrets.addVariable(name, value, false);
  for (const { command } of snapshot.tasks) secrets.addText(command ?? '');
  const unknown = await sight.collectSecrets(
    secrets,
    snapshot.tasks.map(({ task }) => task),
  );
  for (const name of unknown)
    warn(`$${name} is not set here, so if a task printed it, the report shows it; set it to have it hidden`);
  return withoutSecrets(snapshot, secrets);
}

function withoutSecrets(snapshot: Snapshot, secrets: Secrets): Snapshot {
  // A key has what is left of a message without its numbers, which would no longer be recognised.
  const keys = new Map(
    snapshot.overview.failures.map(({ key }, index) => [key, key === OTHER_FAILURES ? key : String(index)]),
  );
  const hide = (key: string, text: string): string =>
    key === 'key' || key === 'failure' ? (keys.get(text) ?? OTHER_FAILURES) : secrets.hide(text);
  // In a bar of the timeline, which is an array, the verdict is at 5.
  const isOurs = (key: string): boolean => ['state', 'verdict', 'kind', '5'].includes(key);
  return JSON.parse(
    JSON.stringify(snapshot, (key, value: unknown) =>
      typeof value === 'string' && !isOurs(key) ? hide(key, value) : value,
    ),
  );
}
