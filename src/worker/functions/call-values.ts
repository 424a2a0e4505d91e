/** Serves one batch of calls with value files: those that its runner asks for, and those that its replies refer to. */
import type { AttemptId } from '../../model/attempt.ts';
import { DroverError, errorMessage } from '../../model/errors.ts';
import type { OpenedValue } from '../../model/runner.ts';
import { parseReference } from '../../model/value-file.ts';
import { nowMs } from '../../system/clock.ts';
import type { OpenValueFile, ValueFiles } from '../files/value-files.ts';
import type { RunContext } from '../run-context.ts';
import type { Reply } from './replies.ts';
import type { Runner } from './runner.ts';

interface CallValuesOptions {
  valueFiles: ValueFiles;
  runner: Runner;
  slot: number;
  context: RunContext;
}

export class CallValues {
  /** This error of the worker's own, such as a full disk, has kept a file from the runner. */
  fault: unknown;
  hasFailedCall = false;
  readonly #options: CallValuesOptions;
  readonly #onFault: (reason: string) => void;
  readonly #unanswered = new Set<{ id: string }>();
  #isLoading = false;
  readonly #opened: OpenValueFile[] = [];
  #waitedMs = 0;
  #waitingSinceMs = 0;
  #isClosed = false;

  constructor(options: CallValuesOptions, onFault: (reason: string) => void) {
    this.#options = options;
    this.#onFault = onFault;
  }

  /** The runner writes its value files in this folder. */
  get folder(): string {
    return this.#options.valueFiles.prepareSlotFolder(this.#options.slot);
  }

  /** The runner has spent this long waiting for files, and loading what they hold. */
  get waitedMs(): number {
    return this.#waitedMs + (this.#unanswered.size > 0 || this.#isLoading ? nowMs() - this.#waitingSinceMs : 0);
  }

  resetWait(): void {
    this.#waitedMs = 0;
  }

  noteLoading(isLoading: boolean): void {
    this.#settleWait();
    this.#isLoading = isLoading;
  }

  async open(id: string): Promise<void> {
    const { valueFiles, context } = this.#options;
    const request = { id };
    this.#settleWait();
    this.#unanswered.add(request);
    try {
      const file = await valueFiles.open(context.id, context.valueFolders, id);
      if (this.#isClosed) return file.close();
      this.#opened.push(file);
      this.#answer(request, { opened: id, path: file.path });
    } catch (error) {
      if (error instanceof DroverError && error.code === 'INPUT')
        return this.#answer(request, { opened: id, error: error.message });
      if (this.#isClosed) return;
      this.fault = error;
      this.#onFault(`cannot fetch a value file: ${errorMessage(error)}`);
    }
  }

  /** A call that is asked to stop need not wait for its files. */
  refuseAll(error: string): void {
    for (const request of this.#unanswered) this.#answer(request, { opened: request.id, error });
  }

  /** Takes over the file that a reply refers to. Gives the reply, or what stands for it if the file cannot be sent. */
  keepFile(attemptId: AttemptId, reply: Reply): Reply {
    this.hasFailedCall ||= reply.kind === 'error';
    const file = 'value' in reply ? parseReference(reply.value) : undefined;
    if (!file) return reply;
    const role = reply.kind === 'result' ? 'result' : 'checkpoint';
    const flaw = this.#options.valueFiles.keep(this.#options.slot, attemptId, role, file);
    if (flaw === undefined) return reply;
    const message = `its ${role} cannot be sent: ${flaw}`;
    this.hasFailedCall = true;
    // After a checkpoint the call is still under way, so its runner must go.
    if (reply.kind === 'checkpoint') return { kind: 'garbage', error: message };
    return { kind: 'error', thrown: { name: 'TypeError', message, stack: '' } };
  }

  close(): void {
    this.#isClosed = true;
    this.#unanswered.clear();
    for (const file of this.#opened) file.close();
  }

  #settleWait(): void {
    this.#waitedMs = this.waitedMs;
    this.#waitingSinceMs = nowMs();
  }

  #answer(request: { id: string }, answer: OpenedValue): void {
    if (!this.#unanswered.has(request)) return;
    this.#settleWait();
    this.#unanswered.delete(request);
    this.#options.runner.send(JSON.stringify(answer));
  }
}
