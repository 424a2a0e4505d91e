/** `run`, `resume` and `redo` share their options, and the submitting of a request here or in the background. */

import type { Command } from '@commander-js/extra-typings';
import { previewRun } from '../admin/preview.ts';
import { findLastChain } from '../client/background-resume.ts';
import { RemoteRun } from '../client/remote-run.ts';
import { mayStartWork } from '../client/resolve-resume.ts';
import type { SteeringRequest } from '../client/steer.ts';
import { steerIfLive } from '../client/steer.ts';
import { submit, submitToChain } from '../client/submit.ts';
import { usageError } from '../model/errors.ts';
import { hasOutputFiles } from '../model/run.ts';
import type { TaskState } from '../model/views.ts';
import type { GivenOptions } from '../options/parse.ts';
import type { ResumeRequest } from '../options/request.ts';
import { type ParsedRequest, parseRequest, type RunRequest, readsStdin } from '../options/request.ts';
import { withoutUndefined } from '../options/values.ts';
import { resolveRunName } from '../results/run-names.ts';
import { peekStoredRun } from '../results/status.ts';
import { applyOptions, defaultSpec } from '../server/run-spec.ts';
import type { CliContext } from './cli-context.ts';
import { background, detach } from './detach.ts';
import { followRun } from './follow.ts';
import { addGnuSpellings, addIgnoredGnuFlags } from './gnu-parallel-flags.ts';
import { addRunFlags, addSiteFlags } from './option-flags.ts';
import { EXIT } from './output/summary.ts';
import { printSteered } from './steering-commands.ts';
import { addWatchOptions } from './watch-options.ts';

interface SubmitOptions {
  /** This may refuse the completed request. */
  check?: (request: ParsedRequest) => void;
  /** If this is false, a live run is followed as it is. */
  maySteer?: boolean;
}

type Submit = (given: Omit<RunRequest, 'options' | 'sites'>, options?: SubmitOptions) => Promise<void>;

/** Adds the options. The function that it returns completes a request with them, and submits it. */
export function addSubmission(command: Command, kind: 'run' | 'resume', cli: CliContext): Submit {
  const options = addRunFlags(command, kind);
  const sites = addSiteFlags(command);
  const watchers = addWatchOptions(command, cli);
  const typed = command.option('--dry-run', 'print what would run and why, with the job scripts, and run nothing');
  addGnuSpellings(command);
  addIgnoredGnuFlags(command);

  return async (given, { check, maySteer = true } = {}) => {
    let request = parseRequest({ ...given, options, sites: sites() });
    check?.(request);
    if (typed.opts().dryRun) {
      for await (const lines of previewRun(request.resume ? withLastChain(request) : request, cli.context))
        await cli.terminal.print(lines.join('\n'));
      return;
    }
    cli.catchSignals();
    if (request.resume) {
      const isSteered = maySteer && (await steerInPlace(cli, request.resume, { ...options, ...sites() }));
      if (isSteered) return;
      request = withLastChain(request);
    }
    if (request.options.detachTo !== undefined) {
      if (watchers.isAnyAsked())
        throw usageError(
          'with --detach-to, nothing is served from this host',
          '"drover dashboard" shows the run all the same.',
        );
      return cli.terminal.print(await submitToChain(request, cli.context));
    }
    const { detach: isDetached = false, pool: standing } = request.options;
    // Nobody need follow a run on a standing pool, unless there are files to write or a stream to read as it goes.
    const needsClient = (): boolean => writesFiles(request) || request.options.pipe === true || watchers.hasDashboard();
    const leavesToPool = isDetached && standing !== undefined && !needsClient();
    if (isDetached && !leavesToPool && !background) {
      cli.exitStatus = await detach(cli.args, readsStdin(request), cli);
      return;
    }
    const startWatchers = await watchers.prepare(request.where);
    const submitted = await submit(request, cli.context);
    const { run, pool } = submitted;
    await startWatchers(run.name, pool);
    if (leavesToPool && run instanceof RemoteRun && (await run.inputStored)) {
      await pool.close();
      return cli.terminal.print(run.name);
    }
    const following = followRun(submitted, cli, !isDetached);
    cli.exitStatus = await (background?.follow(submitted, following) ?? following);
  };
}

/**
 * `resume` and `redo` change a live run where it is, and return at once. This gives false if the run is not live, or if it is
 * only to be followed.
 */
async function steerInPlace(
  cli: CliContext,
  { name: typed, failed, verify, redo }: ResumeRequest,
  { detach: _detach, ...given }: GivenOptions,
): Promise<boolean> {
  const name = resolveRunName(typed);
  const isPaused = peekStoredRun(name)?.spec.isPaused === true;
  const choice =
    redo ?? (failed ? { tasks: [], where: [], states: ['failed', 'skipped'] satisfies TaskState[] } : undefined);
  if (verify || (!choice && !isPaused)) return false;
  const requests: SteeringRequest[] = [
    ...(Object.keys(given).some((key) => key !== 'config') ? [{ kind: 'set', options: given } as const] : []),
    ...(choice ? [{ kind: 'redo', choice } as const] : []),
    ...(isPaused && !redo ? [{ kind: 'resume' } as const] : []),
  ];
  for (const request of requests) {
    const reply = await steerIfLive(name, request, cli.context);
    if (!reply) return false;
    await printSteered(cli, name, reply);
    if (!reply.isLive) cli.exitStatus = EXIT.resumable;
  }
  return true;
}

/** A run that was kept off this host stays off it, unless it is sent elsewhere or has only its results to print. */
function withLastChain(request: ParsedRequest): ParsedRequest {
  const { resume, options, where } = request;
  const name = resolveRunName(resume?.name);
  const chain = findLastChain(name);
  const stored = chain && peekStoredRun(name);
  if (!chain || !stored || (where.on ?? options.pool ?? options.detach) !== undefined) return request;
  if (!mayStartWork(stored, request)) return request;
  return { ...request, options: { ...withoutUndefined(chain.config.options), ...options } };
}

function writesFiles({ resume, options, folder }: ParsedRequest): boolean {
  const stored = resume && peekStoredRun(resolveRunName(resume.name));
  return hasOutputFiles(applyOptions(stored?.spec ?? defaultSpec(folder), { ...options, estimate: undefined }).output);
}
