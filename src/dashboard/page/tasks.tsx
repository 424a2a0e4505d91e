/** The list of tasks, and their failures by message. */
import type { JSX } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { formatCount, formatSeconds, plural } from '../../model/units.ts';
import { type FailureGroup, type Overview, TASK_STATES } from '../../model/views.ts';
import { goTo, linkTo, type Place, useFetched, useListener, useSettled } from './hooks.ts';
import { Amount, Card, clockOf, Empty, Mark, State, Table, TaskLink } from './parts.tsx';
import { source } from './source.ts';

export function FailureGroups({ groups, examples }: { groups: FailureGroup[]; examples: number }): JSX.Element {
  return (
    <ul class="failures">
      {groups.map((group) => (
        <li key={group.key}>
          <a
            class="state is-failed count"
            href={linkTo({ tab: 'tasks', failure: group.key, state: 'failed', text: '' })}
            aria-label={`List the ${plural(group.count, 'task')}`}
          >
            <Mark state="failed" />
            {formatCount(group.count)}
          </a>
          <div>
            <code class="message">{group.message}</code>
            <div class="examples">
              {group.examples.slice(0, examples).map((example) => (
                <TaskLink key={example.task} {...example} />
              ))}
            </div>
          </div>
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
  return (
    <>
      <Card
        title="By message"
        aside={
          skipped > 0 && (
            <a href={linkTo({ tab: 'tasks', state: 'skipped', failure: '' })}>
              {plural(skipped, 'task')} skipped for these
            </a>
          )
        }
      >
        <FailureGroups groups={failures} examples={6} />
      </Card>
      <Card title="Latest">
        <Table headings={['Task', 'When', 'Message']}>
          {recentFailures.map((failure) => (
            <tr key={failure.task}>
              <td>
                <TaskLink {...failure} />
              </td>
              <td>{clockOf(failure.atMs, true)}</td>
              <td class="words">{failure.message}</td>
            </tr>
          ))}
        </Table>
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
  stops[
    Math.max(
      0,
      stops.findIndex((stop) => stop === event.target),
    ) + step
  ]?.focus();
}

export function TasksTab({ overview: { status, failures }, place }: { overview: Overview; place: Place }): JSX.Element {
  const { run, tasks: counts } = status;
  const [typed, setTyped] = useState(place.text ?? '');
  const text = useSettled(typed, 200);
  useEffect(() => goTo({ text }, true), [text]);
  const query = {
    state: TASK_STATES.find((state) => state === place.state),
    text: text || undefined,
    failure: place.failure,
  };
  const [paging, setPaging] = useState({ of: '', starts: new Array<number>() });
  const starts = paging.of === JSON.stringify(query) ? paging.starts : [];
  const turnTo = (next: number[]): void => setPaging({ of: JSON.stringify(query), starts: next });
  const wanted = { ...query, from: starts.at(-1) };
  const {
    value: page,
    error,
    isStale,
  } = useFetched(JSON.stringify([run, wanted]), JSON.stringify(counts), () => source.tasks(run, wanted));
  useListener(window, 'keydown', moveFocus);
  const kept = source.snapshot?.tasks.length ?? counts.total;
  return (
    <section class="card" aria-label="Tasks">
      <div class="tools">
        <input
          id="search"
          type="search"
          placeholder="Search inputs and errors, or type a number"
          aria-label="Search tasks"
          value={typed}
          onInput={({ currentTarget }) => setTyped(currentTarget.value)}
        />
        <nav class="choices" aria-label="State">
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
      {kept < counts.total && (
        <p class="note">This report has {formatCount(kept)} of the tasks: failures, the slowest, and the first.</p>
      )}
      {error && <Empty title={error} />}
      {page?.tasks.length === 0 && <Empty title={isStale ? 'Searching…' : 'No task matches'} />}
      {!page && !error && <Empty title="Searching…" />}
      {page && page.tasks.length > 0 && (
        <div aria-busy={isStale}>
          <Table headings={['Task', 'State', 'Attempts#', 'Time#', 'Worker', 'Error']}>
            {page.tasks.map((task) => (
              <tr key={task.task}>
                <td>
                  <TaskLink {...task} />
                </td>
                <td>
                  <State state={task.state} />
                </td>
                <Amount of={task.attempts} />
                <Amount of={task.seconds} as={formatSeconds} />
                <td>{task.worker}</td>
                <td class="words">{task.error}</td>
              </tr>
            ))}
          </Table>
        </div>
      )}
      {(starts.length > 0 || (page && page.next !== null)) && (
        <div class="tools pager">
          <span class="faint">Page {starts.length + 1}</span>
          <button type="button" disabled={starts.length === 0} onClick={() => turnTo(starts.slice(0, -1))}>
            Previous
          </button>
          <button
            type="button"
            disabled={isStale || page?.next === null}
            onClick={() => turnTo([...starts, page?.next ?? 0])}
          >
            Next
          </button>
        </div>
      )}
    </section>
  );
}
