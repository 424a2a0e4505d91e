/** All that the faces may use: the operations, and the words in which they report. */
import type { Experiment } from '../inputs/experiment.ts';

export { WORKER_FILE } from '../coordinator/launch.ts';
export type { SourceRequest } from '../inputs/inputs.ts';
export { parsePlain } from '../inputs/placeholders.ts';
export { readWants, WANTS } from '../inputs/wants.ts';
export { STREAMS, type Stream } from '../model/attempt.ts';
export { bytesFromText, printable, textFromBytes } from '../model/bytes.ts';
export { type Choice, isEveryTask } from '../model/choice.ts';
export { codeOf, DroverError, explainError, messageOf, usageError } from '../model/errors.ts';
export {
  cellsOf,
  foldName,
  type InputShape,
  isNumber,
  membersOf,
  textOf,
  valuesOf,
  wordsOf,
} from '../model/input.ts';
export { abridged } from '../model/labels.ts';
export { GUEST } from '../model/pilot.ts';
export type { OnChange } from '../model/prerequisites.ts';
export { shellWord } from '../model/quote.ts';
export { BROADCAST_TIMEOUT_MS, hasOutputFiles, type OutputSpec, openOf, type RunSpec } from '../model/run.ts';
export type { WhereOptions } from '../model/site.ts';
export { splitFolder, taskFolderOf } from '../model/task-folder.ts';
export type { StepOutcome } from '../model/tasks.ts';
export { render, type Template } from '../model/template.ts';
export { keepAlive, withTimeout } from '../model/timers.ts';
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
export { jsonOfValue } from '../model/value.ts';
export { VERSION } from '../model/version.ts';
export type * from '../model/views.ts';
export { TASK_STATES } from '../model/views.ts';
export type { Result } from '../store/queries.ts';
export { dropDeadTerminals } from '../system/hang-up.ts';
export { userName } from '../system/home.ts';
export { startThreadPool } from '../system/limits.ts';
export { ABANDONED_FLAG, cancelRun, removeAbandonedPool, stopDeadPool } from './cancel.ts';
export { cleanRuns } from './clean.ts';
export { examine, type Finding } from './doctor.ts';
export type { Gauges, Instruments } from './instruments.ts';
export type { Progress } from './job.ts';
export { poolNames, runNames, siteNames } from './known.ts';
export { latestName, resolveName } from './names.ts';
export { useConfig } from './options/config.ts';
export * as values from './options/values.ts';
export { WHERE_OPTIONS } from './options/where.ts';
export { checkOutputFile, inputsCheckFor, storedSpecOf } from './output-checks.ts';
export { OutputFile } from './output-file.ts';
export { RemotePool, readAccess, type Target as PoolTarget } from './pool/remote.ts';
export { broadcastOf } from './pool/service.ts';
export { StandingPool } from './pool/standing.ts';
export { previewResume, previewRun } from './preview.ts';
export { type EndedReport, lastLinesOf, type Report } from './reports.ts';
export type { Adjustments, ResumeRequest, RunRequest } from './requests.ts';
export type { Session } from './session.ts';
export { RunList } from './sight/runs.ts';
export { restAfter, Sight } from './sight/sight.ts';
export { snapshotOf } from './sight/snapshot.ts';
export { type Context, resumeRun, startRun } from './start.ts';
export { listRuns, runStatus, watchRun } from './status.ts';
export { lastStepOutput, stepRecordsOf } from './steps.ts';
export { noteStoreGrowth } from './store-size.ts';
export { StoredResults } from './stored.ts';

/** It is loaded on demand, since few runs need its parser. */
export async function readExperiment(path: string, signal: AbortSignal): Promise<Experiment> {
  return (await import('../inputs/experiment.ts')).readExperiment(path, signal);
}
