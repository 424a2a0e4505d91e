/** One run's page: its heading with what can be done to it, its summary, and its tabs. */
import type { JSX } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { formatCount, plural } from '../../model/units.ts';
import type { Overview } from '../../model/views.ts';
import { formatClock, Modal, State } from './components.tsx';
import { linkTo, type Route, TABS } from './hooks.ts';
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
  const actions = [
    state === 'running' && {
      label: 'Cancel run',
      question: `Its running tasks are killed${pool ? '' : ' and its pilots removed'}. Finished tasks are kept, and it can be resumed.`,
      path: ['cancel'],
    },
    !coordinator &&
      pilotsLeft > 0 && {
        label: 'Cancel run',
        question: `This removes ${plural(pilotsLeft, 'pilot')} that may still be queued or running. Finished tasks are kept, and it can be resumed.`,
        path: ['cancel'],
      },
    !coordinator &&
      (open > 0 || (merge?.state === 'pending' && tasks.failed + tasks.skipped === 0) || merge?.state === 'failed') &&
      inputComplete && {
        label: 'Resume',
        question: `This runs the ${open > 0 ? `${plural(open, 'task')} left` : 'merge'}. ${background}`,
        path: ['resume'],
      },
    !coordinator &&
      tasks.failed + tasks.skipped > 0 && {
        label: 'Rerun failures',
        question: `This runs ${plural(tasks.failed + tasks.skipped + open, 'task')}. ${background}`,
        path: ['rerun'],
      },
  ];
  return actions.flatMap((action) => action || []);
}

const drainAction = (worker: string): Action => ({
  label: 'Drain worker',
  question: `${worker} finishes the tasks that it is running, and goes. Another takes its place if one is needed.`,
  path: ['drain', worker],
});

interface RunPageProps {
  overview: Overview;
  route: Route;
  canAct: boolean;
}

export function RunPage({ overview, route, canAct }: RunPageProps): JSX.Element {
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
      <header class="heading">
        <div class="grow">
          <h1>
            {status.run} <State state={status.state} isBadge />
          </h1>
          <p>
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
            type="button"
            class={action.path[0] === 'cancel' ? '' : 'primary'}
            disabled={notice?.isBusy}
            onClick={() => setToConfirm(action)}
          >
            {action.label}
          </button>
        ))}
      </header>
      {notice && (
        <div class={notice.isBad ? 'banner bad' : 'banner'} role={notice.isBad ? 'alert' : 'status'}>
          <span class="grow">{notice.text}</span>
          <button type="button" class="small" onClick={() => setNotice(undefined)}>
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
      {route.task && (
        <TaskPanel
          key={`${route.task} ${route.attempt}`}
          overview={overview}
          task={Number(route.task)}
          chosen={Number(route.attempt)}
        />
      )}
      {toConfirm && (
        <Modal label={toConfirm.label} kind="question" onClose={() => setToConfirm(undefined)}>
          <h2>{toConfirm.label}?</h2>
          <p>{toConfirm.question}</p>
          <div class="tools pager">
            <button type="button" onClick={() => setToConfirm(undefined)}>
              Go back
            </button>
            <button type="button" class="primary" onClick={() => act(toConfirm)}>
              {toConfirm.label}
            </button>
          </div>
        </Modal>
      )}
    </>
  );
}
