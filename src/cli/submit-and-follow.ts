/** `run`, `resume` and `redo` share their options, and the submitting of a request here or in the background. */
import type { Command } from '@commander-js/extra-typings';
import { previewRun } from '../admin/preview.ts';
import { RemoteRun } from '../client/remote-run.ts';
import { applyOptions, defaultSpec } from '../client/run-spec.ts';
import { submit } from '../client/submit.ts';
import { hasOutputFiles } from '../model/run.ts';
import { type ParsedRequest, parseRequest, type RunRequest, readsStdin } from '../options/request.ts';
import { resolveRunName } from '../results/run-names.ts';
import { peekStoredRun } from '../results/status.ts';
import type { CliContext } from './cli-context.ts';
import { background, detach } from './detach.ts';
import { followRun } from './follow.ts';
import { addRunFlags, addSiteFlags } from './option-flags.ts';
import { addWatchOptions } from './watch-options.ts';

type Submit = (given: Omit<RunRequest, 'options' | 'sites'>, check?: (request: ParsedRequest) => void) => Promise<void>;

/** Adds the options. The function that it returns completes a request with them, lets `check` refuse it, and submits it. */
export function addSubmission(command: Command, kind: 'run' | 'resume', cli: CliContext): Submit {
  const options = addRunFlags(command, kind);
  const sites = addSiteFlags(command);
  const watchers = addWatchOptions(command, cli);
  const typed = command.option('--dry-run', 'print what would run and why, with the job scripts, and run nothing');

  return async (given, check) => {
    const request = parseRequest({ ...given, options, sites: sites() });
    check?.(request);
    if (typed.opts().dryRun) {
      for await (const lines of previewRun(request, cli.context)) await cli.terminal.print(lines.join('\n'));
      return;
    }
    cli.catchSignals();
    const { detach: isDetached = false, pool: standing } = request.options;
    // Nobody need follow a run on a standing pool, unless there are files to write as it goes.
    const leavesToPool = isDetached && standing !== undefined && !writesFiles(request) && !watchers.hasDashboard();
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

function writesFiles({ resume, options, folder }: ParsedRequest): boolean {
  const stored = resume && peekStoredRun(resolveRunName(resume.name));
  return hasOutputFiles(applyOptions(stored?.spec ?? defaultSpec(folder), { ...options, estimate: undefined }).output);
}
