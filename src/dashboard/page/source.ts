/** Where the page's data comes from: its server or, in a report, the page itself. */
import { createTaskFilter, TASKS_PER_PAGE } from '../../model/task-query.ts';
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

/** `lost` is a server that was there, and may come back. One that has `refused` the token is a different one. */
export type LinkState = 'connecting' | 'open' | 'lost' | 'refused';

export interface ServerUpdate {
  link?: LinkState;
  runs?: RunRow[];
  overview?: Overview;
  runError?: string;
}

export interface DataSource {
  /** Only a report has this. In a report, nothing changes and nothing can be done. */
  report?: ReportData;
  /** Returns a function that stops the watching. */
  watch(run: string | undefined, onUpdate: (news: ServerUpdate) => void): () => void;
  timeline(run: string, page: number, window: [number, number] | undefined, signal: AbortSignal): Promise<Timeline>;
  tasks(run: string, query: TaskQuery, signal: AbortSignal): Promise<TaskPage>;
  task(run: string, task: number, signal: AbortSignal): Promise<TaskDetail>;
  output(run: string, task: number, attemptId: number, signal: AbortSignal): Promise<AttemptOutput>;
  act(run: string, path: string[], query?: object): Promise<string>;
}

const SILENCE_MS = 12_000;
const RETRY_MS = 2000;

function liveSource(): DataSource {
  const token = new URLSearchParams(location.search).get('token') ?? '';
  /** Requests that are under way when the link goes or comes back are given up, since they may never be answered. */
  let linkChanged = new AbortController();
  let isLost = false;
  const noteLink = (isLostNow: boolean): void => {
    if (isLost === isLostNow) return;
    isLost = isLostNow;
    linkChanged.abort();
    linkChanged = new AbortController();
  };
  const formatQuery = (query: object): string =>
    new URLSearchParams(
      Object.entries(query).flatMap(([key, value]) => (value === undefined ? [] : [[key, String(value)]])),
    ).toString();
  const request = (path: (string | number)[], query: object, init: RequestInit): Promise<Response> =>
    fetch(`api/${path.map((part) => encodeURIComponent(part)).join('/')}?${formatQuery(query)}`, {
      ...init,
      headers: { authorization: `Bearer ${token}` },
    });
  async function fetchJson<Answer>(path: (string | number)[], query: object, init: RequestInit): Promise<Answer> {
    const signal = init.signal && AbortSignal.any([init.signal, linkChanged.signal]);
    const response = await request(['runs', ...path], query, { ...init, signal }).catch(() => undefined);
    const body = await response?.json().catch(() => undefined);
    if (!response?.ok || body === undefined)
      throw new Error(body?.message ?? "The dashboard's server does not answer.");
    return body;
  }
  return {
    watch(run, onUpdate) {
      let events: EventSource | undefined;
      let timer: number | undefined;
      const stop = (): void => {
        events?.close();
        clearTimeout(timer);
      };
      const lose = (): void => {
        stop();
        noteLink(true);
        onUpdate({ link: 'lost' });
        timer = window.setTimeout(open, RETRY_MS);
        const probe = request(['runs'], {}, { method: 'HEAD', signal: AbortSignal.timeout(SILENCE_MS) });
        probe.then(({ status }) => (status === 401 ? onUpdate({ link: 'refused' }) : undefined)).catch(() => {});
      };
      const open = (): void => {
        // A page that nobody sees should cost the run nothing, and a browser allows few links to one server.
        if (document.hidden) return;
        events = new EventSource(`api/events?${formatQuery({ run, token })}`);
        events.addEventListener('error', lose);
        timer = window.setTimeout(lose, SILENCE_MS);
        for (const name of ['overview', 'runs', 'runError', 'heartbeat']) {
          events.addEventListener(name, ({ data }) => {
            clearTimeout(timer);
            timer = window.setTimeout(lose, SILENCE_MS);
            noteLink(false);
            onUpdate({
              link: 'open',
              ...(name === 'overview' && { runError: undefined }),
              ...(name !== 'heartbeat' && { [name]: JSON.parse(data) }),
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
    timeline: (run, page, shown, signal) =>
      fetchJson([run, 'timeline'], { page, from: shown?.[0], to: shown?.[1] }, { signal }),
    tasks: (run, query, signal) => fetchJson([run, 'tasks'], query, { signal }),
    task: (run, task, signal) => fetchJson([run, 'tasks', task], {}, { signal }),
    output: (run, task, attemptId, signal) => fetchJson([run, 'tasks', task, attemptId], {}, { signal }),
    act: async (run, path, query = {}) =>
      (await fetchJson<{ message: string }>([run, ...path], query, { method: 'POST' })).message,
  };
}

function reportSource(report: ReportData): DataSource {
  const found = <T>(value: T | undefined): Promise<T> =>
    value === undefined
      ? Promise.reject(new Error('This report has no room for that. "drover dashboard" shows it.'))
      : Promise.resolve(value);
  return {
    report,
    watch(_run, onUpdate) {
      onUpdate({ link: 'open', overview: report.overview, runs: [] });
      return () => {};
    },
    timeline: (_run, page) => found(report.timelines[page]),
    tasks(_run, query) {
      const { from = 0 } = query;
      const matches = createTaskFilter(query, report.overview.failures);
      const all = report.tasks.filter((task) => matches(task, task.label));
      const to = from + TASKS_PER_PAGE;
      return found({ tasks: all.slice(from, to), next: to < all.length ? to : null });
    },
    task: (_run, number) => found(report.tasks.find(({ task }) => task === number)),
    output: (_run, _task, attemptId) => found(report.outputs[attemptId]),
    act: () => found<string>(undefined),
  };
}

const embedded = document.getElementById('report')?.textContent;
export const source = embedded ? reportSource(JSON.parse(embedded)) : liveSource();
