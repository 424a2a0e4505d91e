/** The live page's server. It listens on loopback alone, and answers nothing without its token. */
import { setTimeout as sleep } from 'node:timers/promises';
import { type Context, Hono, type MiddlewareHandler } from 'hono';
import { streamSSE } from 'hono/streaming';
import { LRUCache } from 'lru-cache';
import type { Choice } from '../model/choice.ts';
import { DroverError, formatError, usageError } from '../model/errors.ts';
import { SECOND_MS } from '../model/units.ts';
import { TASK_STATES } from '../model/views.ts';
import { RunList } from '../monitor/run-list.ts';
import { pollDelayMs, RunMonitor } from '../monitor/run-monitor.ts';
import * as actions from './actions.ts';
import { buildHtml } from './html.ts';
import { type HttpListener, hasToken, LOOPBACK, listen, newToken } from './http-listener.ts';

const MAX_MONITORS = 16;

export type Dashboard = HttpListener & { url: string };

/** Any port is allowed in the Host, since `ssh -L` may forward from another. */
function checkHostAndToken(token: string): MiddlewareHandler {
  return async (context, next) => {
    const [host = '', origin] = ['host', 'origin'].map((name) => context.req.header(name));
    context.header('Cache-Control', 'no-store');
    context.header('X-Content-Type-Options', 'nosniff');
    context.header('Content-Security-Policy', "frame-ancestors 'none'");
    const isOwnPage = origin === undefined || origin === `http://${host}`;
    if (!isOwnPage || !/^(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?$/i.test(host))
      return context.text('This dashboard answers only its own page, at localhost.\n', 403);
    if (!hasToken(context, token))
      return context.text('Open the whole address that Drover printed, with its token.\n', 401);
    return next();
  };
}

function parseNumber(text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  if (text.trim() && Number.isFinite(Number(text))) return Number(text);
  throw usageError('that is not a number');
}

const runName = ({ req }: Context): string => req.param('run') ?? '';
const numberParam = ({ req }: Context, name: string): number => parseNumber(req.param(name)) ?? 0;
const replyWithMessage = async (context: Context, action: Promise<string>): Promise<Response> =>
  context.json({ message: await action });

function createApp(token: string): Hono {
  const html = buildHtml();
  const list = new RunList();
  const monitors = new LRUCache<string, RunMonitor>({
    max: MAX_MONITORS,
    memoMethod: (name) => new RunMonitor(name),
    dispose: (evicted) => void evicted.close(),
  });
  const monitor = (context: Context): RunMonitor => monitors.memo(runName(context));
  const chooseTask = (context: Context): Choice => actions.chooseTask(numberParam(context, 'task'));
  const chooseFailures = (context: Context): Promise<Choice> =>
    actions.chooseFailures(monitor(context), context.req.query('failure') ?? '');
  const app = new Hono();
  app
    .use(checkHostAndToken(token))
    .onError((error, context) =>
      error instanceof DroverError
        ? context.json({ message: formatError(error) }, error.code === 'USAGE' ? 400 : 503)
        : context.json({ message: `a bug in Drover: ${error.message}` }, 500),
    )
    .get('/', (context) => context.html(html))
    .get('/api/events', (context) => streamEvents(context, list, (name) => monitors.memo(name)))
    .get('/api/runs', (context) => context.json(list.rows()))
    .get('/api/runs/:run', async (context) => context.json(await monitor(context).overview()))
    .get('/api/runs/:run/timeline', async (context) => {
      const [page = 0, from, to] = ['page', 'from', 'to'].map((name) => parseNumber(context.req.query(name)));
      const window: [number, number] | undefined = from === undefined || to === undefined ? undefined : [from, to];
      return context.json(await monitor(context).timeline(page, window));
    })
    .get('/api/runs/:run/tasks', async (context) => {
      const { text, failure, from, state: typed } = context.req.query();
      const state = TASK_STATES.find((known) => known === typed);
      return context.json(await monitor(context).tasks({ text, failure, state, from: parseNumber(from) }));
    })
    .get('/api/runs/:run/tasks/:task', async (context) =>
      context.json(await monitor(context).task(numberParam(context, 'task'))),
    )
    .get('/api/runs/:run/tasks/:task/:attemptId', async (context) =>
      context.json(await monitor(context).output(numberParam(context, 'task'), numberParam(context, 'attemptId'))),
    )
    .post('/api/runs/:run/cancel', (context) => replyWithMessage(context, actions.cancel(runName(context))))
    .post('/api/runs/:run/pause', (context) => replyWithMessage(context, actions.pause(runName(context))))
    .post('/api/runs/:run/resume', (context) => replyWithMessage(context, actions.resume(runName(context))))
    .post('/api/runs/:run/rerun', (context) => replyWithMessage(context, actions.rerunFailures(runName(context))))
    .post('/api/runs/:run/workers', (context) =>
      replyWithMessage(context, actions.setWorkers(runName(context), context.req.query('count') ?? '')),
    )
    .post('/api/runs/:run/tasks/:task/redo', (context) =>
      replyWithMessage(context, actions.redoTasks(runName(context), chooseTask(context))),
    )
    .post('/api/runs/:run/tasks/:task/cancel', (context) =>
      replyWithMessage(context, actions.cancelTasks(runName(context), chooseTask(context))),
    )
    .post('/api/runs/:run/failures/redo', async (context) =>
      replyWithMessage(context, actions.redoTasks(runName(context), await chooseFailures(context))),
    )
    .post('/api/runs/:run/failures/cancel', async (context) =>
      replyWithMessage(context, actions.cancelTasks(runName(context), await chooseFailures(context))),
    )
    .post('/api/runs/:run/drain/:worker', (context) =>
      replyWithMessage(context, actions.drain(runName(context), context.req.param('worker'))),
    );
  return app;
}

/** Streams one run's overview and the list of all runs, each whenever it has changed. */
function streamEvents(context: Context, list: RunList, getMonitor: (name: string) => RunMonitor): Response {
  const run = context.req.query('run');
  return streamSSE(context, async (stream) => {
    const sent = new Map<string, string>();
    const send = async (event: string, value: unknown, compared = value): Promise<void> => {
      if (sent.get(event) === JSON.stringify(compared)) return;
      sent.set(event, JSON.stringify(compared));
      await stream.writeSSE({ event, data: JSON.stringify(value), retry: SECOND_MS });
    };
    while (!stream.aborted) {
      const before = process.cpuUsage();
      try {
        const overview = run === undefined ? undefined : await getMonitor(run).overview();
        if (overview) await send('overview', overview, { ...overview, atMs: 0 });
        sent.delete('runError');
      } catch (error) {
        if (!(error instanceof DroverError)) throw error;
        sent.delete('overview');
        await send('runError', formatError(error));
      }
      await send('runs', list.rows());
      // By this, the page knows a link that has gone silent from a run that has not changed.
      await stream.writeSSE({ event: 'heartbeat', data: '0' });
      await sleep(pollDelayMs(before), undefined, { ref: false });
    }
  });
}

/** The page opens at `run`, if one is given. */
export async function serveDashboard(run: string | undefined, port: number): Promise<Dashboard> {
  const token = newToken();
  const listening = await listen(createApp(token), LOOPBACK, port);
  const fragment = run === undefined ? '' : `#run=${encodeURIComponent(run)}`;
  return { ...listening, url: `http://${LOOPBACK}:${listening.port}/?token=${token}${fragment}` };
}
