/**
 * A pipeline fails if any stage does. Bash's `pipefail` gives only one status for that, so a command with a pipeline
 * is made to report the status of each stage. The report says which stage to name, and which failures are harmless.
 */

import { constants } from 'node:os';
import { basename } from 'node:path';
import { printable } from '../../model/bytes.ts';
import { type Exit, exitByCode, SIGNAL_BASE } from '../exec/exit.ts';
import type { Launch } from './launch-strategy.ts';
import type { CommandSyntax, PipelineStage } from './syntax.ts';

const BROKEN_PIPE = SIGNAL_BASE + constants.signals.SIGPIPE;
const GREP = /^(?:(?:z|bz|xz|lz|zstd)?[ef]?grep|ggrep|pcre2?grep|rg)$/;
const INTERPRETER = /^(?:python[\d.]*|Rscript|node)$|\.(?:py|R|[cm]?js)$/;
/** A redirection that fails gives the same status as a grep that finds nothing, but the shell then complains. */
const SHELL_COMPLAINT = /^(?:ba)?sh: /m;

/** Python, R and Node ignore SIGPIPE, and fail with these messages in its place. */
const BROKEN_PIPE_MESSAGE = /^BrokenPipeError|ignoring SIGPIPE signal|^Error: (?:write )?EPIPE/m;

/**
 * Adds a last command, which writes `$PIPESTATUS` to `path` if the command has failed. It keeps the status, and
 * neither `set -e`, `set -x` nor a trap on ERR takes notice of it.
 */
export function addBashStatusReport(command: string, syntax: CommandSyntax, path: string): string {
  const { hasPipeline, end, variables } = syntax;
  if (!hasPipeline || end === undefined || variables.has('BASH_EXECUTION_STRING')) return command;
  const report = `(set -- $? "\${PIPESTATUS[@]}";echo "\${@:2}" >${path};exit "$1")&&:`;
  return `${command.slice(0, end)};{ case $? in 0);;*)${report};;esac;} 2>/dev/null${command.slice(end)}`;
}

/** A POSIX shell has no `$PIPESTATUS`, so each stage writes `PIPELINE.STAGE=STATUS` to `path` as it ends. */
export function addPosixStatusReport(command: string, syntax: CommandSyntax, path: string): string {
  if (syntax.end === undefined) return command;
  let [text, copied] = ['', 0];
  for (const [pipeline, stages] of syntax.lastPipelines.entries()) {
    for (const [stage, { start, end }] of stages.entries()) {
      const report = `trap '{ echo ${pipeline}.${stage}=$? >${path};} 2>/dev/null' EXIT`;
      text += `${command.slice(copied, start)}{ ${report};${command.slice(start, end)};}`;
      copied = end;
    }
  }
  return text + command.slice(copied);
}

/** Gives the status of each stage of the last pipeline, from a report of either kind. */
export function parseStatusReport(report: string): number[] | undefined {
  const words = report.match(/\S+/g);
  if (!words) return undefined;
  if (!report.includes('=')) return words.map(Number);
  const pipelines: number[][] = [];
  for (const word of words) {
    const [pipeline = 0, stage = 0, status = 0] = word.split(/[.=]/).map(Number);
    pipelines[pipeline] ??= [];
    pipelines[pipeline][stage] = status;
  }
  // A stage that was killed along with its shell has reported nothing.
  return Array.from(pipelines.at(-1) ?? [], (status?: number) => status ?? SIGNAL_BASE + constants.signals.SIGKILL);
}

/** Says why a stage's status may be no real failure. */
function findExcuse(status: number, stage: PipelineStage | undefined, stderr: string): string | undefined {
  if (status === BROKEN_PIPE) return stage?.hasSideOutput ? undefined : 'was cut short by the next stage';
  const isGrep = stage !== undefined && GREP.test(basename(stage.name ?? ''));
  const hasRun = !stage?.hasRedirections || !SHELL_COMPLAINT.test(stderr);
  return status === 1 && isGrep && hasRun ? 'found nothing' : undefined;
}

/** Finds a stage that has failed with a message about a broken pipe, because the `head` after it had read enough. */
function findStageCutByHead(stages: number[], pipeline: PipelineStage[], stderr: string): number | undefined {
  if (!BROKEN_PIPE_MESSAGE.test(stderr)) return undefined;
  let index = pipeline.findLastIndex(({ name }, at) => name === 'head' && stages[at] === 0) - 1;
  while (stages[index] === BROKEN_PIPE) index--;
  return INTERPRETER.test(basename(pipeline[index]?.name ?? '')) ? index : undefined;
}

/** Interprets a status other than 0. The command has reported the statuses in `stages`, if it got so far. */
export function exitUnderPipefail(launch: Launch, status: number, stages: number[] | undefined, stderr: string): Exit {
  const { syntax, callsPipeline = false } = launch;
  if (!syntax) return exitByCode(status);
  if (!stages || stages.length < 2 || stages.findLast((code) => code !== 0) !== status) {
    const exit = exitByCode(status);
    const endedEarly = !stages && syntax.hasPipeline && syntax.names.has('set') && !syntax.names.has('exit');
    const isCutShort = status === BROKEN_PIPE && (syntax.hasPipeline || callsPipeline);
    if (isCutShort)
      return { ...exit, error: `${exit.error}: a stage of a pipeline was cut short; --no-pipefail allows that` };
    if (!callsPipeline && !endedEarly) return exit;
    return { ...exit, error: `${exit.error}, perhaps because a stage of a pipeline failed` };
  }
  const [pipeline, ...others] = syntax.lastPipelines.filter(({ length }) => length === stages.length);
  const cutShort = pipeline && others.length === 0 ? findStageCutByHead(stages, pipeline, stderr) : undefined;
  const failures = stages
    .map((code, index) => {
      const stage = others.length === 0 ? pipeline?.[index] : undefined;
      const excuse =
        index < stages.length - 1 ? findExcuse(index === cutShort ? BROKEN_PIPE : code, stage, stderr) : undefined;
      const name = stage?.name === undefined ? '' : `, ${printable(stage.name, 60)}`;
      return { code, excuse, label: `stage ${index + 1}${name}${excuse ? `, which ${excuse}` : ''}` };
    })
    // In any other command, bash has already acted on the failure, and may have left out the rest of the work.
    .filter(({ code, excuse }) => code !== 0 && !(excuse && syntax.form === 'pipeline'));
  const exit = exitByCode(failures.at(-1)?.code ?? 0);
  if (exit.error === null) return exit;
  const labels = failures.map(({ label }) => label).join('; ');
  const hint = failures.every(({ excuse }) => excuse) ? '; --no-pipefail allows that' : '';
  return { ...exit, error: `${exit.error}: a stage of a pipeline failed (${labels})${hint}` };
}
