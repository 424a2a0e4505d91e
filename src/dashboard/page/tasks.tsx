/** The list of tasks, and their failures by message. */
import type { JSX } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { TASKS_PER_PAGE } from '../../model/task-query.ts';
import { formatCount, formatSeconds, plural } from '../../model/units.ts';
import { type FailureGroup, type Overview, TASK_STATES } from '../../model/views.ts';
import { type Action, ActionButtons, listGroupActions } from './actions.tsx';
import {
  Card,
  Empty,
  formatClock,
  State,
  StateIcon,
  showAmount,
  Table,
  TaskLink,
  type ViewProps,
} from './components.tsx';
import { goTo, linkTo, parsePage, useFetched, useListener } from './hooks.ts';
import { source } from './source.ts';

const TYPING_MS = 300;

type FailureGroupsProps = { groups: FailureGroup[]; examples: number; listActions?: (group: FailureGroup) => Action[] };

export function FailureGroups({ groups, examples, listActions }: FailureGroupsProps): JSX.Element {
  return (
    <ul class="failures">
      {groups.map((group) => (
        <li key={group.key}>
          <a
            class="state is-failed count"
            href={linkTo({ tab: 'tasks', failure: group.key, state: 'failed', text: '' })}
            aria-label={`List the ${plural(group.count, 'task')}`}
          >
            <StateIcon state="failed" />
            {formatCount(group.count)}
          </a>
          <div>
            <code class="message">{group.message}</code>
            <div class="examples wrap">
              {group.examples.slice(0, examples).map((example) => (
                <TaskLink key={example.task} {...example} width={40} />
              ))}
            </div>
          </div>
          {listActions && <ActionButtons actions={listActions(group)} isSmall />}
        </li>
      ))}
    </ul>
  );
}

export function FailuresTab({ overview: { failures, recentFailures, status } }: { overview: Overview }): JSX.Element {
  const { skipped } = status.tasks;
  if (failures.length === 0) {
    return (
      <section class="card">
        <Empty title="No task has failed">
          An attempt that failed and was retried is in the timeline, and under its task.
        </Empty>
      </section>
    );
  }
  const latest = recentFailures.map((failure) => ({
    key: failure.task,
    Task: <TaskLink {...failure} />,
    When: formatClock(failure.atMs, true),
    Message: failure.message,
  }));
  const toSkipped = linkTo({ tab: 'tasks', state: 'skipped', failure: '', text: '' });
  return (
    <>
      <Card
        title="By message"
        aside={skipped > 0 && <a href={toSkipped}>{plural(skipped, 'task')} skipped for these</a>}
      >
        <FailureGroups groups={failures} examples={6} listActions={(group) => listGroupActions(status, group)} />
      </Card>
      <Card title="Latest">
        <Table rows={latest} />
      </Card>
    </>
  );
}

/** The arrows, or j and k, go from task to task. */
function moveFocus(event: KeyboardEvent): void {
  const isTyping = event.target instanceof HTMLInputElement;
  const step = { ArrowDown: 1, ArrowUp: -1, ...(!isTyping && { j: 1, k: -1 }) }[event.key];
  const stops = [...document.querySelectorAll<HTMLElement>('#search, tbody a')];
  if (step === undefined || event.ctrlKey || event.metaKey || document.querySelector('dialog')) return;
  event.preventDefault();
  const current = stops.findIndex((stop) => stop === event.target);
  stops[Math.max(0, current) + step]?.focus();
}

/** The address holds the search. What is being typed goes there after a pause, and Back or a link replaces it. */
function Search({ text }: { text: string }): JSX.Element {
  const [typed, setTyped] = useState(text);
  const timer = useRef(0);
  const sent = useRef<string | null>(null);
  useLayoutEffect(() => {
    // The address follows a moment later, by when more may have been typed.
    if (text !== sent.current) {
      clearTimeout(timer.current);
      setTyped(text);
    }
    sent.current = null;
  }, [text]);
  useLayoutEffect(() => () => clearTimeout(timer.current), []);
  const onInput = (value: string): void => {
    setTyped(value);
    clearTimeout(timer.current);
    timer.current = window.setTimeout(() => {
      sent.current = value;
      goTo({ text: value });
    }, TYPING_MS);
  };
  return (
    <input
      id="search"
      type="search"
      autocomplete="off"
      placeholder="Search inputs and errors, or type a number"
      aria-label="Search tasks"
      value={typed}
      onInput={({ currentTarget }) => onInput(currentTarget.value)}
    />
  );
}

export function TasksTab({ overview: { status, failures, atMs }, route }: ViewProps): JSX.Element {
  const { run, tasks: counts } = status;
  const query = { state: TASK_STATES.find((state) => state === route.state), text: route.text, failure: route.failure };
  const at = parsePage(route);
  const turnTo = (to: number): void => goTo({ page: to > 0 ? String(to + 1) : '' });
  const wanted = { ...query, from: at * TASKS_PER_PAGE };
  const fetched = useFetched(JSON.stringify([run, wanted]), atMs, (signal) => source.tasks(run, wanted, signal));
  const { value: page, error, isStale } = fetched;
  const rows = (page?.tasks ?? []).map((task) => ({
    key: task.task,
    Task: <TaskLink {...task} />,
    State: <State state={task.state} />,
    'Attempts#': showAmount(task.attempts),
    'Time#': showAmount(task.seconds, formatSeconds),
    Worker: task.worker,
    Error: task.error,
  }));
  useListener('keydown', moveFocus);
  const kept = source.report?.tasks.length ?? counts.total;
  return (
    <section class="card" aria-label="Tasks">
      <div class="tools row wrap">
        <Search text={route.text ?? ''} />
        <nav class="choices wrap" aria-label="State">
          {[undefined, ...TASK_STATES.filter((state) => counts[state] > 0 || state === query.state)].map((state) => (
            <a key={state} href={linkTo({ state, failure: '' })} aria-current={state === query.state}>
              {state ?? 'all'} <span class="faint">{formatCount(counts[state ?? 'total'])}</span>
            </a>
          ))}
        </nav>
      </div>
      {query.failure !== undefined && (
        <p class="note">
          Only those like <code>{failures.find(({ key }) => key === query.failure)?.message ?? query.failure}</code>{' '}
          <a href={linkTo({ failure: '' })}>show all failures</a>
        </p>
      )}
      {query.text && (
        <p class="note">
          Only those that match <code>{query.text}</code> <a href={linkTo({ text: '' })}>clear the search</a>
        </p>
      )}
      {kept < counts.total && (
        <p class="note">This report has {formatCount(kept)} of the tasks: failures, the slowest, and the first.</p>
      )}
      {error && <Empty title={error} />}
      {page?.tasks.length === 0 && (
        <Empty title={isStale ? 'Searching…' : at > 0 ? 'The list ends before this page' : 'No task matches'} />
      )}
      {!page && !error && <Empty title="Searching…" />}
      {rows.length > 0 && (
        <div aria-busy={isStale}>
          <Table rows={rows} />
        </div>
      )}
      {(at > 0 || (page && page.next !== null)) && (
        <div class="pager row wrap small">
          <span class="faint">Page {at + 1}</span>
          <button disabled={at === 0} onClick={() => turnTo(at - 1)}>
            Previous
          </button>
          <button disabled={isStale || page?.next === null} onClick={() => turnTo(at + 1)}>
            Next
          </button>
        </div>
      )}
    </section>
  );
}
