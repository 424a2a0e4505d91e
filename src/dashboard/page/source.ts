/** Where the page's data comes from: its server or, in a report, the page itself. */
import { foldForSearch } from '../../model/labels.ts';
import type {
  AttemptOutput,
  Overview,
  ReportData,
  RunRow,
  TaskDetail,
  TaskPage,
  TaskQuery,
  Timeline,
} from '../../model/views.ts';

/** `lost` is a server that was there, and may come back. One that has `refused` the token is another. */
export type Link = 'connecting' | 'open' | 'lost' | 'refused';

export interface News {
  link?: Link;
  runs?: RunRow[];
  overview?: Overview;
  trouble?: string;
}

export interface Source {
  /** Set for a report, in which nothing changes and nothing can be done. */
  snapshot?: ReportData;
  /** Returns a function that stops it. */
  watch(run: string | undefined, hear: (news: News) => void): () => void;
  timeline(run: string, page: number, window: [number, number] | undefined, signal: AbortSignal): Promise<Timeline>;
  tasks(run: string, query: TaskQuery, signal: AbortSignal): Promise<TaskPage>;
  task(run: string, task: number, signal: AbortSignal): Promise<TaskDetail>;
  output(run: string, task: number, attemptId: number, signal: AbortSignal): Promise<AttemptOutput>;
  act(run: string, ...action: string[]): Promise<string>;
}

const SILENCE_MS = 12_000;
const RETRY_MS = 2000;
export const PAGE_TASKS = 100;

function liveSource(): Source {
  const token = new URLSearchParams(location.search).get('token') ?? '';
  /** Requests that are under way when the link goes or comes back are given up, since they may never be answered. */
  let spell = new AbortController();
  let isLost = false;
  const noteLink = (isLostNow: boolean): void => {
    if (isLost === isLostNow) return;
    isLost = isLostNow;
    spell.abort();
    spell = new AbortController();
  };
  const queryOf = (query: object): string =>
    new URLSearchParams(
      Object.entries(query).flatMap(([key, value]) => (value === undefined ? [] : [[key, String(value)]])),
    ).toString();
  const request = (path: (string | number)[], query: object, init: RequestInit): Promise<Response> =>
    fetch(`api/${path.map((part) => encodeURIComponent(part)).join('/')}?${queryOf(query)}`, {
      ...init,
      headers: { authorization: `Bearer ${token}` },
    });
  async function ask<Answer>(path: (string | number)[], query: object, init: RequestInit): Promise<Answer> {
    const signal = init.signal && AbortSignal.any([init.signal, spell.signal]);
    const response = await request(['runs', ...path], query, { ...init, signal }).catch(() => undefined);
    const body = await response?.json().catch(() => undefined);
    if (!response?.ok || body === undefined)
      throw new Error(body?.message ?? "The dashboard's server does not answer.");
    return body;
  }
  return {
    watch(run, hear) {
      let events: EventSource | undefined;
      let timer: number | undefined;
      const stop = (): void => {
        events?.close();
        clearTimeout(timer);
      };
      const lose = (): void => {
        stop();
        noteLink(true);
        hear({ link: 'lost' });
        timer = window.setTimeout(open, RETRY_MS);
        request(['runs'], {}, { method: 'HEAD', signal: AbortSignal.timeout(SILENCE_MS) }).then(
          ({ status }) => status === 401 && hear({ link: 'refused' }),
          () => {},
        );
      };
      const open = (): void => {
        // A page that nobody sees should cost the run nothing, and a browser allows few links to one server.
        if (document.hidden) return;
        events = new EventSource(`api/events?${queryOf({ run, token })}`);
        events.addEventListener('error', lose);
        timer = window.setTimeout(lose, SILENCE_MS);
        for (const name of ['overview', 'runs', 'trouble', 'beat']) {
          events.addEventListener(name, ({ data }) => {
            clearTimeout(timer);
            timer = window.setTimeout(lose, SILENCE_MS);
            noteLink(false);
            hear({
              link: 'open',
              ...(name === 'overview' && { trouble: undefined }),
              ...(name !== 'beat' && { [name]: JSON.parse(data) }),
            });
          });
        }
      };
      const reopen = (): void => {
        stop();
        open();
      };
      open();
      document.addEventListener('visibilitychange', reopen);
      return () => {
        stop();
        document.removeEventListener('visibilitychange', reopen);
      };
    },
    timeline: (run, page, [from, to] = [Number.NaN, Number.NaN], signal) =>
      ask([run, 'timeline'], Number.isNaN(from) ? { page } : { page, from, to }, { signal }),
    tasks: (run, query, signal) => ask([run, 'tasks'], query, { signal }),
    task: (run, task, signal) => ask([run, 'tasks', task], {}, { signal }),
    output: (run, task, attemptId, signal) => ask([run, 'tasks', task, attemptId], {}, { signal }),
    act: async (run, ...action) => (await ask<{ message: string }>([run, ...action], {}, { method: 'POST' })).message,
  };
}

function reportSource(snapshot: ReportData): Source {
  const found = <T>(value: T | undefined): Promise<T> =>
    value === undefined
      ? Promise.reject(new Error('This report has no room for that. "drover dashboard" shows it.'))
      : Promise.resolve(value);
  return {
    snapshot,
    watch(_run, hear) {
      hear({ link: 'open', overview: snapshot.overview, runs: [] });
      return () => {};
    },
    timeline: (_run, page) => found(snapshot.timelines[page]),
    tasks(_run, { state, text = '', failure, from = 0 }) {
      const listed = new Set(snapshot.overview.failures.map(({ key }) => key));
      const wanted = foldForSearch(text.trim());
      const all = snapshot.tasks.filter(
        (task) =>
          (state ?? task.state) === task.state &&
          (failure === undefined ||
            failure === task.failure ||
            (failure === 'other' && task.failure !== null && !listed.has(task.failure))) &&
          (String(task.task) === wanted.replace('#', '') ||
            foldForSearch(`${task.label} ${task.error ?? ''}`).includes(wanted)),
      );
      return found({
        tasks: all.slice(from, from + PAGE_TASKS),
        next: from + PAGE_TASKS < all.length ? from + PAGE_TASKS : null,
      });
    },
    task: (_run, number) => found(snapshot.tasks.find(({ task }) => task === number)),
    output: (_run, _task, attemptId) => found(snapshot.outputs[attemptId]),
    act: () => found<string>(undefined),
  };
}

const embedded = document.getElementById('snapshot')?.textContent;
export const source = embedded ? reportSource(JSON.parse(embedded)) : liveSource();
