/** A slot's judge decides whether the machine is to blame for a failure, and what the worker then does about it. */

import { hostname } from 'node:os';
import { type Outcome, succeeded } from '../model/attempt.ts';
import type { EndedEvent } from '../wire/messages.ts';
import type { AttemptFiles } from './files/attempt-files.ts';
import { buildLostFilesFault, emptyFolder, listLeftFiles } from './files/left-files.ts';
import type { Host } from './host.ts';
import type { Outbox } from './link/outbox.ts';
import * as faults from './machine-faults.ts';
import type { Throttle } from './resources/throttle.ts';
import type { RunContext } from './run-context.ts';

interface JudgeServices {
  host: Host;
  outbox: Outbox;
  throttle: Throttle;
}

export interface Evidence {
  files: AttemptFiles | undefined;
  workdir: string;
  readStderr: () => string;
  /** Gives the folder in which a runner may have failed to write a value file. */
  findValueFolder: () => string | undefined;
}

async function findLostFiles(
  { lacksWorkdir, spec }: RunContext,
  outcome: Outcome,
  { files, workdir }: Evidence,
): Promise<faults.MachineFault | undefined> {
  if (!lacksWorkdir) {
    const fault = await files?.findLostFiles(outcome);
    return fault && { ...fault, isGeneral: true };
  }
  const left = await listLeftFiles(workdir, () => false);
  if (left.length === 0) return undefined;
  const remedy = '--return to bring files back, or with a --workdir that the host has';
  return buildLostFilesFault(left, remedy, `${hostname()} lacks ${spec.workdir}`);
}

export class FaultJudge {
  /** The machine ran short of something while the slot had its present tasks. */
  metShortage = false;
  readonly #services: JudgeServices;
  readonly #freeResources: () => void;
  #widthAtStart = 0;

  /** In a shortage, `freeResources` gives the slot's processes and descriptors back for other slots to use. */
  constructor(services: JudgeServices, freeResources: () => void) {
    this.#services = services;
    this.#freeResources = freeResources;
  }

  noteStart(): void {
    this.metShortage = false;
    this.#widthAtStart = this.#services.throttle.width;
  }

  /** An attempt that the machine has spoilt counts as interrupted, which costs the task nothing. */
  async diagnose(context: RunContext, ended: EndedEvent, evidence: Evidence): Promise<EndedEvent> {
    const { outcome } = ended;
    const { lacksWorkdir, spec } = context;
    const { workdir, readStderr } = evidence;
    let fault = succeeded(outcome) && !spec.discardsFiles ? await findLostFiles(context, outcome, evidence) : undefined;
    if (lacksWorkdir) await emptyFolder(workdir);
    if (faults.needsDiagnosis(outcome, readStderr)) {
      const folder = spec.staging ? workdir : undefined;
      fault ??= await faults.diagnoseAttempt(outcome, readStderr(), this.#services.host.scratch, folder);
      const valueFolder = fault ? undefined : evidence.findValueFolder();
      if (valueFolder !== undefined) fault = faults.diagnoseFullStore(outcome, valueFolder);
      if (outcome.error !== null) fault ??= faults.diagnosePressure(outcome, ended.startedAtMs);
    }
    if (!fault) return ended;
    this.blameMachine(context, fault);
    if (fault.isUnproven && !this.metShortage) return ended;
    const [error = ''] = fault.message.split('\n');
    return {
      ...ended,
      outcome: { ...outcome, interrupted: true, suspended: false, error, failureCode: null, result: null },
    };
  }

  /** The worker runs fewer tasks at once if that may help. Otherwise a fault that is proven makes it give up the run. */
  blameMachine(context: RunContext, fault: faults.MachineFault): void {
    const { message, hint, isGeneral, shortage, isTransient, isUnproven } = fault;
    const { throttle, outbox } = this.#services;
    this.metShortage = shortage !== undefined && throttle.onShortage(this.#widthAtStart, shortage, isTransient);
    if (this.metShortage) this.#freeResources();
    else if (!isUnproven) outbox.add(context.failSetup(message, { hint, isGeneral }));
  }
}
