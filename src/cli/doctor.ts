import { Command } from '@commander-js/extra-typings';
import { diagnoseSites, type Finding } from '../admin/doctor.ts';
import { parseSiteOptions } from '../options/parse.ts';
import * as values from '../options/values.ts';
import type { Invocation } from './invocation.ts';
import { addSiteFlags } from './option-flags.ts';
import { EXIT } from './output/summary.ts';

const DEFAULT_TIMEOUT_MS = 300_000;

function formatFinding({ step, ok, message, detail, remedy }: Finding): string {
  const more = [detail?.trim().replace(/^/gm, '| '), remedy].flatMap(
    (text) => text?.replace(/^/gm, ' '.repeat(10)) ?? [],
  );
  return [`  ${ok ? 'ok    ' : 'FAILED'}  ${step}${message ? `: ${message}` : ''}`, ...more].join('\n');
}

export function doctorCommand({ cli, exit }: Invocation): Command {
  const command = new Command('doctor').addHelpText('before', '  drover doctor --on slurm --queue short\n');
  const typed = command
    .summary('try one pilot end to end, and name the step that fails')
    .option(
      '--timeout <DURATION>',
      'how long the pilot may take to start (default 5m)',
      values.named('--timeout', values.positiveDuration),
    )
    .option('--json', 'print the steps as JSON');
  const sites = addSiteFlags(command);
  typed.action(async ({ timeout = DEFAULT_TIMEOUT_MS, json }) => {
    const steps: Finding[] = [];
    cli.catchSignals();
    await diagnoseSites({ where: parseSiteOptions(sites()), timeoutMs: timeout }, cli.context, (finding) => {
      const heading = steps.at(-1)?.site === finding.site ? '' : `${finding.site}\n`;
      if (!json) cli.terminal.write('stdout', `${heading}${formatFinding(finding)}\n`);
      steps.push(finding);
    });
    const ok = steps.every((step) => step.ok);
    if (json) await cli.terminal.print(JSON.stringify({ ok, steps }));
    await cli.terminal.flush();
    exit(ok ? EXIT.done : EXIT.resumable);
  });
  return command;
}
