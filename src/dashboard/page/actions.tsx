/** What can be done to a run, the buttons that offer it, and the question that each asks first. */
import { createContext, type JSX } from 'preact';
import { useContext, useState } from 'preact/hooks';
import { plural } from '../../model/units.ts';
import type { FailureGroup, Overview, RunStatus, TaskRow } from '../../model/views.ts';
import { isAttended, isUnderWay } from '../../model/views.ts';
import { Modal } from './components.tsx';

export interface Action {
  label: string;
  question: string;
  /** The question shows this text as code. */
  subject?: string;
  path: string[];
  query?: Record<string, string>;
  /** The question asks for a whole number, which joins the query under this name. */
  field?: { name: string; label: string; initial: number | undefined };
  isPrimary?: boolean;
}

/** There is nothing to ask in a report, or while the page is disconnected. */
export const AskContext = createContext<{ ask?: (action: Action) => void; isBusy?: boolean }>({});

const IN_BACKGROUND = 'It goes on in the background with its stored options; "drover results" prints the output.';

function describeRedo(status: RunStatus): string {
  if (isUnderWay(status)) return status.state === 'paused' ? 'Nothing starts until the run is resumed.' : '';
  const others = status.open > 0 ? `, with the ${plural(status.open, 'task')} left` : '';
  return `The run is started again${others}. ${IN_BACKGROUND}`;
}

function pilotsAction({ status: { pool }, sites }: Overview): Action {
  const whose = pool ? `The pilots belong to pool ${pool}, so this changes them for every run on it. ` : '';
  const caps = sites.flatMap(({ name, cap }) => (cap === null ? [] : `${cap} on ${name}`));
  return {
    label: 'Change pilots',
    question: `${whose}The number is a cap for each site${caps.length > 0 ? `, and is now ${caps.join(', ')}` : ''}. Pilots that are no longer wanted finish their tasks first.`,
    path: ['workers'],
    field: { name: 'count', label: 'Most pilots on a site', initial: sites.find(({ cap }) => cap)?.cap ?? undefined },
  };
}

export function listRunActions(overview: Overview): Action[] {
  const { status } = overview;
  const { state, tasks, open, inputComplete, pool, pilots, merge } = status;
  const failed = tasks.failed + tasks.skipped;
  const resumable = 'Finished tasks are kept, and it can be resumed.';
  const actions: Action[] = [];
  const add = (verb: string, label: string, question: string, isPrimary = false): void =>
    void actions.push({ label, question, path: [verb], isPrimary });
  if (isUnderWay(status)) {
    if (state === 'paused') add('resume', 'Resume', 'Its waiting tasks start again.', true);
    else add('pause', 'Pause', 'Its running tasks finish, and no more start until it is resumed.');
    actions.push(pilotsAction(overview));
    if (failed > 0) add('rerun', 'Rerun failures', `This runs ${plural(failed, 'task')}. ${describeRedo(status)}`);
    add('cancel', 'Cancel run', `Its running tasks are killed${pool ? '' : ' and its pilots removed'}. ${resumable}`);
  }
  if (isUnderWay(status) || isAttended(status)) return actions;
  const pilotsLeft = pilots.filter(({ batch }) => batch).length;
  if (pilotsLeft > 0)
    add(
      'cancel',
      'Cancel run',
      `This removes ${plural(pilotsLeft, 'pilot')} that may still be queued or running. ${resumable}`,
    );
  const left = open > 0 ? `${plural(open, 'task')} left` : 'merge';
  if (inputComplete && (open > 0 || (merge?.state === 'pending' && failed === 0) || merge?.state === 'failed'))
    add('resume', 'Resume', `This runs the ${left}. ${IN_BACKGROUND}`, true);
  if (failed > 0) add('rerun', 'Rerun failures', `This runs ${plural(failed + open, 'task')}. ${IN_BACKGROUND}`, true);
  return actions;
}

export function listTaskActions(status: RunStatus, { task, state, label }: TaskRow): Action[] {
  const redo: Action = {
    label: 'Redo task',
    question: `Task ${task} runs again, and so does any task that comes after it. ${describeRedo(status)}`,
    subject: label,
    path: ['tasks', String(task), 'redo'],
  };
  const cancel: Action = {
    label: 'Cancel task',
    question: `Task ${task} ${state === 'running' ? 'is killed, and ' : ''}does not run unless it is redone. Any task that comes after it is skipped.`,
    subject: label,
    path: ['tasks', String(task), 'cancel'],
  };
  if (state === 'running' || state === 'waiting') return [cancel];
  return state === 'done' || state === 'cancelled' ? [redo] : [redo, cancel];
}

export function listGroupActions(status: RunStatus, { key, message, count }: FailureGroup): Action[] {
  const group = { subject: message, query: { failure: key } };
  const tasks = `the ${plural(count, 'task')} of this group`;
  return [
    {
      ...group,
      label: 'Redo group',
      question: `This runs ${tasks} again. ${describeRedo(status)}`,
      path: ['failures', 'redo'],
    },
    {
      ...group,
      label: 'Cancel group',
      question: `This gives up on ${tasks}. "Rerun failures" leaves a cancelled task alone, but it can be redone.`,
      path: ['failures', 'cancel'],
    },
  ];
}

export const drainAction = (worker: string): Action => ({
  label: 'Drain worker',
  question: `${worker} finishes the tasks that it is running, and goes. Another takes its place if one is needed.`,
  path: ['drain', worker],
});

export function ActionButtons({ actions, isSmall }: { actions: Action[]; isSmall?: boolean }): JSX.Element | null {
  const { ask, isBusy } = useContext(AskContext);
  return ask && actions.length > 0 ? (
    <div class="actions wrap">
      {actions.map((action) => (
        <button
          key={action.label}
          class={isSmall ? 'small' : action.isPrimary ? 'primary' : ''}
          disabled={isBusy}
          onClick={() => ask(action)}
        >
          {action.label}
        </button>
      ))}
    </div>
  ) : null;
}

type QuestionProps = { action: Action; onConfirm: (action: Action) => void; onClose: () => void };

export function Question({ action, onConfirm, onClose }: QuestionProps): JSX.Element {
  const { label, question, subject, field } = action;
  const [typed, setTyped] = useState(String(field?.initial ?? ''));
  const confirm = (event: Event): void => {
    event.preventDefault();
    onConfirm(field ? { ...action, query: { [field.name]: typed } } : action);
  };
  return (
    <Modal label={label} kind="question" onClose={onClose}>
      <h2>{label}?</h2>
      {subject && <pre>{subject}</pre>}
      <p>{question}</p>
      <form onSubmit={confirm}>
        {field && (
          <label class="row">
            {field.label}
            <input
              type="number"
              min={0}
              required
              value={typed}
              onInput={({ currentTarget }) => setTyped(currentTarget.value)}
            />
          </label>
        )}
        <div class="pager row wrap small">
          <button type="button" onClick={onClose}>
            Go back
          </button>
          <button class="primary">{label}</button>
        </div>
      </form>
    </Modal>
  );
}
