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
import { detach } from './detach.ts';
import { followRun } from './follow.ts';
import type { Invocation } from './invocation.ts';
import { addRunFlags, addSiteFlags } from './option-flags.ts';
import { addWatchOptions } from './watch-options.ts';

export interface Submission {
  /** Completes a request with the options of the line, once that has been parsed. */
  parse(request: Omit<RunRequest, 'options' | 'sites'>): ParsedRequest;
  perform(request: ParsedRequest): Promise<void>;
}

export function addSubmission(command: Command, kind: 'run' | 'resume', invocation: Invocation): Submission {
  const options = addRunFlags(command, kind);
  const sites = addSiteFlags(command);
  const watchers = addWatchOptions(command);
  const typed = command.option('--dry-run', 'print what would run and why, with the job scripts, and run nothing');

  async function perform(request: ParsedRequest): Promise<void> {
    const { cli, args, background, exit } = invocation;
    if (typed.opts().dryRun) {
      for await (const lines of previewRun(request, cli.context)) await cli.terminal.print(lines.join('\n'));
      return;
    }
    cli.catchSignals();
    const { detach: isDetached = false, pool: standing } = request.options;
    // Nobody need follow a run on a standing pool, unless there are files to write as it goes.
    const handsOver = isDetached && standing !== undefined && !writesFiles(request) && !watchers.hasDashboard();
    if (isDetached && !handsOver && !background) return exit(await detach(args, readsStdin(request), cli));
    await watchers.prepare(cli, request.where);
    const submitted = await submit(request, cli.context);
    const { run, pool } = submitted;
    await watchers.start(run.name, pool);
    if (handsOver && run instanceof RemoteRun && (await run.inputStored)) {
      await pool.close();
      return cli.terminal.print(run.name);
    }
    const following = followRun(submitted, cli, !isDetached);
    exit(await (background?.follow(submitted, following) ?? following));
  }
  return { parse: (request) => parseRequest({ ...request, options, sites: sites() }), perform };
}

function writesFiles({ resume, options, folder }: ParsedRequest): boolean {
  const stored = resume && peekStoredRun(resolveRunName(resume.name));
  return hasOutputFiles(applyOptions(stored?.spec ?? defaultSpec(folder), { ...options, estimate: undefined }).output);
}
