/** One run's page: its heading with what can be done to it, its summary, and its tabs. */
import type { JSX } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { formatCount, plural } from '../../model/units.ts';
import type { Overview } from '../../model/views.ts';
import { linkTo, type Place, TABS } from './hooks.ts';
import { MachinesTab } from './machines.tsx';
import { OverviewTab, Summary } from './overview.tsx';
import { clockOf, Modal, State } from './parts.tsx';
import { source } from './source.ts';
import { TaskPanel } from './task.tsx';
import { FailuresTab, TasksTab } from './tasks.tsx';
import { TimelineTab } from './timeline.tsx';

const TOLD_MS = 8000;

interface Action {
  label: string;
  question: string;
  path: string[];
}

function actionsFor({ status: { state, tasks, coordinator, inputComplete, pool, pilots, merge } }: Overview): Action[] {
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

export function RunPage({
  overview,
  place,
  canAct,
}: {
  overview: Overview;
  place: Place;
  canAct: boolean;
}): JSX.Element {
  const { status, workers } = overview;
  const [asked, setAsked] = useState<Action>();
  const [told, setTold] = useState<{ text: string; isBad?: boolean; isBusy?: boolean }>();
  const act = ({ label, path }: Action): void => {
    setAsked(undefined);
    setTold({ text: `${label}…`, isBusy: true });
    source.act(status.run, ...path).then(
      (text) => setTold({ text }),
      ({ message }: Error) => setTold({ text: message, isBad: true }),
    );
  };
  useEffect(() => {
    const timer = setTimeout(() => told && !told.isBad && !told.isBusy && setTold(undefined), TOLD_MS);
    return () => clearTimeout(timer);
  }, [told]);
  const tab = TABS.find((name) => name === place.tab) ?? 'overview';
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
              started {clockOf(Date.parse(status.startedAt))}
              {status.pool && ` on pool ${status.pool}`}
            </span>
          </p>
        </div>
        {(canAct ? actionsFor(overview) : []).map((action) => (
          <button
            key={action.label}
            type="button"
            class={action.path[0] === 'cancel' ? '' : 'primary'}
            disabled={told?.isBusy}
            onClick={() => setAsked(action)}
          >
            {action.label}
          </button>
        ))}
      </header>
      {told && (
        <div class={told.isBad ? 'banner bad' : 'banner'} role={told.isBad ? 'alert' : 'status'}>
          <span class="grow">{told.text}</span>
          <button type="button" class="small" onClick={() => setTold(undefined)}>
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
      {tab === 'timeline' && <TimelineTab overview={overview} place={place} />}
      {tab === 'tasks' && <TasksTab overview={overview} place={place} />}
      {tab === 'failures' && <FailuresTab overview={overview} />}
      {tab === 'machines' && (
        <MachinesTab overview={overview} onDrain={canAct ? (worker) => setAsked(drainAction(worker)) : undefined} />
      )}
      {place.task && (
        <TaskPanel
          key={`${place.task} ${place.attempt}`}
          overview={overview}
          task={Number(place.task)}
          chosen={Number(place.attempt)}
        />
      )}
      {asked && (
        <Modal label={asked.label} kind="question" onClose={() => setAsked(undefined)}>
          <h2>{asked.label}?</h2>
          <p>{asked.question}</p>
          <div class="tools pager">
            <button type="button" onClick={() => setAsked(undefined)}>
              Go back
            </button>
            <button type="button" class="primary" onClick={() => act(asked)}>
              {asked.label}
            </button>
          </div>
        </Modal>
      )}
    </>
  );
}
