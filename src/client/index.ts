/** All that the faces may use: the operations, and the words in which they report. */
import type { Experiment } from '../inputs/experiment.ts';

export { STREAMS, type Stream } from '../model/attempt.ts';
export { bytesFromText, printable, textFromBytes } from '../model/bytes.ts';
export { codeOf, DroverError, explainError, messageOf, usageError } from '../model/errors.ts';
export {
  cellsOf,
  type Input,
  type InputShape,
  isNumber,
  membersOf,
  textOf,
  valuesOf,
  wordsOf,
} from '../model/input.ts';
export { shellWord } from '../model/quote.ts';
export type { Halt, OutputSpec, RunSpec } from '../model/run.ts';
export type { WhereOptions } from '../model/site.ts';
export { render, type Template } from '../model/template.ts';
export {
  formatBytes,
  formatCount,
  formatDuration,
  formatRate,
  formatSeconds,
  KIB,
  MIB,
  parseDuration,
  parseSize,
  plural,
  SECOND_MS,
} from '../model/units.ts';
export { VERSION } from '../model/version.ts';
export type { SourceRequest } from '../inputs/inputs.ts';
export type { Result } from '../store/queries.ts';
export { jsonOfValue } from '../model/value.ts';
export * as values from './options/values.ts';
export type { Progress } from './job.ts';
export { ABANDONED_FLAG, cancelRun, removeAbandonedPool, stopDeadPool } from './cancel.ts';
export { cleanRuns } from './clean.ts';
export { previewRun } from './preview.ts';
export { type EndedReport, lastLinesOf, type Report } from './reports.ts';
export { readWants, WANTS } from '../inputs/wants.ts';
export { openOf } from '../model/run.ts';
export type { Session } from './session.ts';
export { type Adjustments, type Context, type RunRequest, resumeRun, startRun } from './start.ts';
export { listRuns, runStatus, watchRun } from './status.ts';
export { StoredResults } from './stored.ts';
export { useConfig } from './options/config.ts';
export { WHERE_OPTIONS } from './options/where.ts';
export { examine, type Finding } from './doctor.ts';
export { lastStepOutput, stepRecordsOf } from './steps.ts';
export type { Container } from '../model/run.ts';

/** It is loaded on demand, since few runs need its parser. */
export async function readExperiment(path: string, signal: AbortSignal): Promise<Experiment> {
  return (await import('../inputs/experiment.ts')).readExperiment(path, signal);
}
export { WORKER_FILE } from '../coordinator/launch.ts';
export { GUEST } from '../model/pilot.ts';
export { RemotePool, readAccess, type Target as PoolTarget } from './pool/remote.ts';
export { broadcastOf } from './pool/service.ts';
export { StandingPool } from './pool/standing.ts';
export type * from '../model/views.ts';
export { TASK_STATES } from '../model/views.ts';
export { RunList } from './sight/runs.ts';
export { restAfter, Sight } from './sight/sight.ts';
export { snapshotOf } from './sight/snapshot.ts';
export type { StepOutcome } from '../model/tasks.ts';
export { latestName, resolveName } from './names.ts';
export type { Gauges, Instruments } from './instruments.ts';
export { poolNames, runNames, siteNames } from './known.ts';
