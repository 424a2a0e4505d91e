/** The live page's server. It listens on loopback alone, and answers nothing without its token. */
import { setTimeout as sleep } from 'node:timers/promises';
import { type Context, Hono, type MiddlewareHandler } from 'hono';
import { streamSSE } from 'hono/streaming';
import { LRUCache } from 'lru-cache';
import { DroverError, formatError, usageError } from '../model/errors.ts';
import { SECOND_MS } from '../model/units.ts';
import { TASK_STATES } from '../model/views.ts';
import { RunList } from '../monitor/run-list.ts';
import { pollDelayMs, RunMonitor } from '../monitor/run-monitor.ts';
import * as actions from './actions.ts';
import { buildHtml } from './html.ts';
import { hasToken, LOOPBACK, listen, newToken } from './http-listener.ts';

const MAX_SIGHTS = 16;

export interface Dashboard {
  url: string;
  port: number;
  close(): void;
}

/** Any port is allowed in the Host, since `ssh -L` may forward from another. */
function guardOf(token: string): MiddlewareHandler {
  return async (context, next) => {
    const [host = '', origin] = ['host', 'origin'].map((name) => context.req.header(name));
    context.header('Cache-Control', 'no-store');
    context.header('X-Content-Type-Options', 'nosniff');
    context.header('Content-Security-Policy', "frame-ancestors 'none'");
    if (
      !/^(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?$/i.test(host) ||
      (origin ?? `http://${host}`) !== `http://${host}`
    )
      return context.text('This dashboard answers only its own page, at localhost.\n', 403);
    if (!hasToken(context, token))
      return context.text('Open the whole address that Drover printed, with its token.\n', 401);
    return next();
  };
}

function numberOf(text: string | undefined): number | undefined {
  if (text === undefined || (text.trim() && Number.isFinite(Number(text))))
    return text === undefined ? undefined : Number(text);
  throw usageError('that is not a number');
}

function appOf(token: string): Hono {
  const html = buildHtml();
  const list = new RunList();
  const sights = new LRUCache<string, RunMonitor>({
    max: MAX_SIGHTS,
    memoMethod: (name) => new RunMonitor(name),
    dispose: (sight) => void sight.close(),
  });
  const runOf = ({ req }: Context): string => req.param('run') ?? '';
  const taskOf = ({ req }: Context): number => numberOf(req.param('task')) ?? 0;
  const told = async (context: Context, doing: Promise<string>): Promise<Response> =>
    context.json({ message: await doing });
  const app = new Hono();
  app
    .use(guardOf(token))
    .onError((error, context) =>
      error instanceof DroverError
        ? context.json({ message: formatError(error) }, error.code === 'USAGE' ? 400 : 503)
        : context.json({ message: `a bug in Drover: ${error.message}` }, 500),
    )
    .get('/', (context) => context.html(html))
    .get('/api/events', (context) => eventsOf(context, list, (name) => sights.memo(name)))
    .get('/api/runs', (context) => context.json(list.rows()))
    .get('/api/runs/:run', async (context) => context.json(await sights.memo(runOf(context)).overview()))
    .get('/api/runs/:run/timeline', async (context) => {
      const [page = 0, from, to] = ['page', 'from', 'to'].map((name) => numberOf(context.req.query(name)));
      return context.json(
        await sights
          .memo(runOf(context))
          .timeline(page, from === undefined || to === undefined ? undefined : [from, to]),
      );
    })
    .get('/api/runs/:run/tasks', async (context) => {
      const { text, failure, from, state: typed } = context.req.query();
      const state = TASK_STATES.find((known) => known === typed);
      return context.json(await sights.memo(runOf(context)).tasks({ text, failure, state, from: numberOf(from) }));
    })
    .get('/api/runs/:run/tasks/:task', async (context) =>
      context.json(await sights.memo(runOf(context)).task(taskOf(context))),
    )
    .get('/api/runs/:run/tasks/:task/:attemptId', async (context) =>
      context.json(
        await sights.memo(runOf(context)).output(taskOf(context), numberOf(context.req.param('attemptId')) ?? 0),
      ),
    )
    .post('/api/runs/:run/cancel', (context) => told(context, actions.cancel(runOf(context))))
    .post('/api/runs/:run/resume', (context) => told(context, actions.resume(runOf(context), false)))
    .post('/api/runs/:run/rerun', (context) => told(context, actions.resume(runOf(context), true)))
    .post('/api/runs/:run/drain/:worker', (context) =>
      told(context, actions.drain(runOf(context), context.req.param('worker'))),
    );
  return app;
}

/** One run's overview and the list of all, each whenever it has changed. */
function eventsOf(context: Context, list: RunList, sightOf: (name: string) => RunMonitor): Response {
  const run = context.req.query('run');
  return streamSSE(context, async (stream) => {
    const sent = new Map<string, string>();
    const send = async (event: string, value: unknown, gist = value): Promise<void> => {
      if (sent.get(event) === JSON.stringify(gist)) return;
      sent.set(event, JSON.stringify(gist));
      await stream.writeSSE({ event, data: JSON.stringify(value), retry: SECOND_MS });
    };
    while (!stream.aborted) {
      const before = process.cpuUsage();
      try {
        const overview = run === undefined ? undefined : await sightOf(run).overview();
        if (overview) await send('overview', overview, { ...overview, atMs: 0 });
        sent.delete('trouble');
      } catch (error) {
        if (!(error instanceof DroverError)) throw error;
        sent.delete('overview');
        await send('trouble', formatError(error));
      }
      await send('runs', list.rows());
      // By this, the page knows a link that has gone silent from a run that has not changed.
      await stream.writeSSE({ event: 'beat', data: '0' });
      await sleep(pollDelayMs(before), undefined, { ref: false });
    }
  });
}

/** The page opens at `run`, if one is given. */
export async function serveDashboard(run: string | undefined, port: number): Promise<Dashboard> {
  const token = newToken();
  const listening = await listen(appOf(token), LOOPBACK, port);
  const place = run === undefined ? '' : `#run=${encodeURIComponent(run)}`;
  return { ...listening, url: `http://${LOOPBACK}:${listening.port}/?token=${token}${place}` };
}
