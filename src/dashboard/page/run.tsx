/** One run's page: its heading with what can be done to it, its summary, and its tabs. */
import type { JSX } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { formatCount } from '../../model/units.ts';
import { type Action, ActionButtons, AskContext, drainAction, listRunActions, Question } from './actions.tsx';
import { formatClock, State, type ViewProps } from './components.tsx';
import { linkTo, TABS } from './hooks.ts';
import { MachinesTab } from './machines.tsx';
import { OverviewTab, Summary } from './overview.tsx';
import { source } from './source.ts';
import { TaskPanel } from './task.tsx';
import { FailuresTab, TasksTab } from './tasks.tsx';
import { TimelineTab } from './timeline.tsx';

const NOTICE_MS = 8000;

export function RunPage({ overview, route, canAct }: ViewProps & { canAct: boolean }): JSX.Element {
  const { status, workers } = overview;
  const [toConfirm, setToConfirm] = useState<Action>();
  const [notice, setNotice] = useState<{ text: string; isBad?: boolean; isBusy?: boolean }>();
  const act = ({ label, path, query }: Action): void => {
    setToConfirm(undefined);
    setNotice({ text: `${label}…`, isBusy: true });
    source.act(status.run, path, query).then(
      (text) => setNotice({ text }),
      ({ message }: Error) => setNotice({ text: message, isBad: true }),
    );
  };
  useEffect(() => {
    if (!notice || notice.isBad || notice.isBusy) return undefined;
    const timer = setTimeout(() => setNotice(undefined), NOTICE_MS);
    return () => clearTimeout(timer);
  }, [notice]);
  const tab = TABS.find((name) => name === route.tab) ?? 'overview';
  const counts: Record<string, number | undefined> = {
    failures: status.tasks.failed,
    machines: workers.filter(({ state }) => state !== 'ended').length,
  };
  const banner = notice && (
    <div class={notice.isBad ? 'banner notice row bad' : 'banner notice row'} role={notice.isBad ? 'alert' : 'status'}>
      <span class="grow">{notice.text}</span>
      <button class="small" onClick={() => setNotice(undefined)}>
        Dismiss
      </button>
    </div>
  );
  return (
    <AskContext.Provider value={{ ask: canAct ? setToConfirm : undefined, isBusy: notice?.isBusy }}>
      <header class="heading row wrap">
        <div class="grow">
          <h1 class="row wrap">
            {status.run} <State state={status.state} isBadge />
          </h1>
          <p class="wrap small">
            <code title={status.command ?? undefined}>{status.command ?? 'each task has its own command'}</code>
            <span class="faint">
              started {formatClock(Date.parse(status.startedAt))}
              {status.pool && ` on pool ${status.pool}`}
            </span>
          </p>
        </div>
        <ActionButtons actions={listRunActions(overview)} />
      </header>
      {!route.task && banner}
      <Summary overview={overview} />
      <nav class="tabs" aria-label="Views">
        {TABS.map((name) => (
          <a key={name} href={linkTo({ run: status.run, tab: name }, {})} aria-current={name === tab && 'page'}>
            {name} {counts[name] ? <span class="pill">{formatCount(counts[name])}</span> : null}
          </a>
        ))}
      </nav>
      {tab === 'overview' && <OverviewTab overview={overview} />}
      {tab === 'timeline' && <TimelineTab overview={overview} route={route} />}
      {tab === 'tasks' && <TasksTab overview={overview} route={route} />}
      {tab === 'failures' && <FailuresTab overview={overview} />}
      {tab === 'machines' && (
        <MachinesTab overview={overview} onDrain={canAct ? (worker) => setToConfirm(drainAction(worker)) : undefined} />
      )}
      {route.task && (
        <TaskPanel key={`${route.task} ${route.attempt}`} overview={overview} route={route} banner={banner} />
      )}
      {toConfirm && <Question action={toConfirm} onConfirm={act} onClose={() => setToConfirm(undefined)} />}
    </AskContext.Provider>
  );
}
