/** One task: what it runs, how it stands, and each attempt's output. */
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { formatBytes, formatSeconds } from '../../model/units.ts';
import type { AttemptView, Overview } from '../../model/views.ts';
import { goTo, useFetched } from './hooks.ts';
import { clockOf, Empty, Modal, Sentence, State } from './parts.tsx';
import { source } from './source.ts';

/** Colours and the like mean nothing outside a terminal, and a progress bar leaves only its last state. */
const asShown = (text: string): string =>
  text.replace(/\p{Cc}\[[\d;?]*[A-Za-z]/gu, '').replace(/[^\n\r]*\r(?=[^\n])/g, '');

function Output({
  run,
  task,
  attempt,
  version,
}: {
  run: string;
  task: number;
  attempt: AttemptView;
  version: number;
}): JSX.Element {
  const { ticket, verdict } = attempt;
  const { value, error } = useFetched(`${run} ${ticket} ${verdict}`, verdict === 'running' && version, () =>
    source.output(run, task, ticket),
  );
  if (!value) return <p class="note">{error ?? 'Reading…'}</p>;
  const streams = (['stdout', 'stderr'] as const).filter((stream) => value[stream].text);
  if (!value.isKept) return <p class="note">Its output was not kept: see --keep-output.</p>;
  if (streams.length === 0 && value.result === null)
    return (
      <p class="note">It {verdict === 'running' ? 'has printed nothing that is stored yet' : 'printed nothing'}.</p>
    );
  return (
    <>
      {value.result !== null && (
        <>
          <h4>result</h4>
          <pre tabIndex={0}>{value.result}</pre>
        </>
      )}
      {streams.map((stream) => (
        <div key={stream}>
          <h4>
            {stream}{' '}
            {value[stream].omitted > 0 && (
              <span class="faint">
                after {formatBytes(value[stream].omitted)} that "drover logs --task {task}" has
              </span>
            )}
          </h4>
          <pre tabIndex={0}>{asShown(value[stream].text)}</pre>
        </div>
      ))}
    </>
  );
}

function Attempt(props: Parameters<typeof Output>[0] & { isLast: boolean }): JSX.Element {
  const { attempt, verdict, worker, slot, startedAtMs, seconds, cpuSeconds, error } = props.attempt;
  const [isOpen, setOpen] = useState(props.isLast);
  const facts = [
    `${worker}${slot === null ? '' : `, slot ${slot}`}`,
    startedAtMs !== null && clockOf(startedAtMs, true),
    seconds !== null && formatSeconds(seconds),
    Boolean(cpuSeconds) && `${formatSeconds(cpuSeconds ?? 0)} of CPU`,
  ];
  return (
    <details open={isOpen} onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <b>Attempt {attempt}</b> <State state={verdict} />{' '}
        <span class="faint">{facts.filter(Boolean).join(' · ')}</span>
      </summary>
      {error && <p class="note">{error}</p>}
      {isOpen && <Output {...props} />}
    </details>
  );
}

export function TaskPanel({ overview: { status, atMs }, task }: { overview: Overview; task: number }): JSX.Element {
  const { run } = status;
  const { value: detail, error } = useFetched(`${run} ${task}`, atMs, () => source.task(run, task));
  const close = (): void => goTo({ task: '' });
  return (
    <Modal label={`Task ${task}`} kind="panel" onClose={close}>
      <header>
        <h2>Task {task}</h2>
        {detail && <State state={detail.state} isBadge />}
        <span class="grow" />
        <button type="button" onClick={close}>
          Close
        </button>
      </header>
      {!detail && <Empty title={error ?? 'Reading…'} />}
      {detail && <pre class="command">{detail.command ?? detail.label}</pre>}
      {detail && detail.explanation.length > 0 && (
        <p class="why">
          {detail.explanation.map((text) => (
            <Sentence key={text} text={text} />
          ))}
        </p>
      )}
      {detail?.history.toReversed().map((attempt, at) => (
        <Attempt key={attempt.ticket} run={run} task={task} attempt={attempt} version={atMs} isLast={at === 0} />
      ))}
    </Modal>
  );
}
