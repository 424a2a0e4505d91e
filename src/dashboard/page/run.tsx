/** One run's page: its heading with what can be done to it, its summary, and its tabs. */
import type { JSX } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { formatCount, plural } from '../../model/units.ts';
import type { Overview } from '../../model/views.ts';
import { formatClock, Modal, State, type ViewProps } from './components.tsx';
import { linkTo, TABS } from './hooks.ts';
import { MachinesTab } from './machines.tsx';
import { OverviewTab, Summary } from './overview.tsx';
import { source } from './source.ts';
import { TaskPanel } from './task.tsx';
import { FailuresTab, TasksTab } from './tasks.tsx';
import { TimelineTab } from './timeline.tsx';

const NOTICE_MS = 8000;

interface Action {
  label: string;
  question: string;
  path: string[];
}

function listActions({
  status: { state, tasks, coordinator, inputComplete, pool, pilots, merge },
}: Overview): Action[] {
  const open = tasks.waiting + tasks.cancelled;
  const pilotsLeft = pilots.filter(({ batch }) => batch).length;
  const background =
    'It goes on in the background, on this host and with its stored options; "drover results" prints the output.';
  const failed = tasks.failed + tasks.skipped;
  const resumable = 'Finished tasks are kept, and it can be resumed.';
  const actions: Action[] = [];
  const add = (verb: string, label: string, question: string): void =>
    void actions.push({ label, question, path: [verb] });
  if (state === 'running')
    add('cancel', 'Cancel run', `Its running tasks are killed${pool ? '' : ' and its pilots removed'}. ${resumable}`);
  if (coordinator) return actions;
  if (pilotsLeft > 0)
    add(
      'cancel',
      'Cancel run',
      `This removes ${plural(pilotsLeft, 'pilot')} that may still be queued or running. ${resumable}`,
    );
  if (inputComplete && (open > 0 || (merge?.state === 'pending' && failed === 0) || merge?.state === 'failed'))
    add('resume', 'Resume', `This runs the ${open > 0 ? `${plural(open, 'task')} left` : 'merge'}. ${background}`);
  if (failed > 0) add('rerun', 'Rerun failures', `This runs ${plural(failed + open, 'task')}. ${background}`);
  return actions;
}

const drainAction = (worker: string): Action => ({
  label: 'Drain worker',
  question: `${worker} finishes the tasks that it is running, and goes. Another takes its place if one is needed.`,
  path: ['drain', worker],
});

export function RunPage({ overview, route, canAct }: ViewProps & { canAct: boolean }): JSX.Element {
  const { status, workers } = overview;
  const [toConfirm, setToConfirm] = useState<Action>();
  const [notice, setNotice] = useState<{ text: string; isBad?: boolean; isBusy?: boolean }>();
  const act = ({ label, path }: Action): void => {
    setToConfirm(undefined);
    setNotice({ text: `${label}…`, isBusy: true });
    source.act(status.run, ...path).then(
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
  return (
    <>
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
        {(canAct ? listActions(overview) : []).map((action) => (
          <button
            key={action.label}
            class={action.path[0] === 'cancel' ? '' : 'primary'}
            disabled={notice?.isBusy}
            onClick={() => setToConfirm(action)}
          >
            {action.label}
          </button>
        ))}
      </header>
      {notice && (
        <div class={notice.isBad ? 'banner row bad' : 'banner row'} role={notice.isBad ? 'alert' : 'status'}>
          <span class="grow">{notice.text}</span>
          <button class="small" onClick={() => setNotice(undefined)}>
            Dismiss
          </button>
        </div>
      )}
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
      {route.task && <TaskPanel key={`${route.task} ${route.attempt}`} overview={overview} route={route} />}
      {toConfirm && (
        <Modal label={toConfirm.label} kind="question" onClose={() => setToConfirm(undefined)}>
          <h2>{toConfirm.label}?</h2>
          <p>{toConfirm.question}</p>
          <div class="pager row wrap small">
            <button onClick={() => setToConfirm(undefined)}>Go back</button>
            <button class="primary" onClick={() => act(toConfirm)}>
              {toConfirm.label}
            </button>
          </div>
        </Modal>
      )}
    </>
  );
}
