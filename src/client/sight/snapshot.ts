/** All that a report shows, within its size, and without the secrets that the run was given. */
import { KIB, MIB } from '../../model/units.ts';
import type { Snapshot, TaskQuery } from '../../model/views.ts';
import type { Sight } from './sight.ts';

const MAX_TIMELINES = 4;
const MAX_TASKS = { failed: 1000, skipped: 200, running: 200, any: 3000 };
const OUTPUT_BYTES = 2 * KIB;
/** Of JSON, in which each `<` takes six bytes. */
const MAX_TASKS_BYTES = 5 * MIB;
const SECRET_NAME = /key|token|secret|pass|pwd|cred|auth|cookie|session|private/i;
const LOOKS_RANDOM = /^(?=.*\d)(?=.*[a-z])[\w+=-]{16,}$/i;

const bytesOf = (value: unknown): number => Buffer.byteLength(JSON.stringify(value).replaceAll('<', '\\u003c'));

export async function snapshotOf(sight: Sight, refreshMs: number | null): Promise<Snapshot> {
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
  return withoutSecrets(snapshot, [
    ...(await sight.variables()),
    ...Object.entries(process.env).filter(([name]) => SECRET_NAME.test(name)),
  ]);
}

/** A task may have printed one. */
function withoutSecrets(snapshot: Snapshot, variables: [string, string | undefined][]): Snapshot {
  const secrets = variables
    .flatMap(([name, value = '']) =>
      value.length >= 6 && !value.startsWith('/') && (SECRET_NAME.test(name) || LOOKS_RANDOM.test(value)) ? value : [],
    )
    .toSorted((a, b) => b.length - a.length);
  const hide = (text: string): string =>
    secrets
      .reduce((rest, secret) => rest.replaceAll(secret, '[hidden]'), text)
      .replace(/(\w:\/\/[^\s:/@]*:)[^\s/@]+@/g, '$1[hidden]@');
  const isOurs = (key: string): boolean => ['state', 'verdict', 'kind', '5'].includes(key);
  return JSON.parse(
    JSON.stringify(snapshot, (key, value: unknown) =>
      typeof value === 'string' && !isOurs(key) ? hide(value) : value,
    ),
  );
}
