/** Pilots that are SSH connections. The worker travels on the connection's stdin, which then carries the link. */
import { CHILD_CAPABILITIES, ChildDriver } from '../child-driver.ts';
import { formatCommand } from '../command.ts';
import { pilotPath } from '../launch-config.ts';
import { buildPilotScript } from '../pilot-script.ts';
import { buildSshArgv, requireSsh, SHELL_ARGV } from '../remote-shell.ts';
import type { SiteType } from '../site-type.ts';

export const ssh: SiteType = {
  capabilities: { ...CHILD_CAPABILITIES, placement: 'namedHost', workerDelivery: 'streamed' },

  argument: {
    option: 'hosts',
    placeholder: 'HOST,HOST',
    example: '["node1", "node2"]',
    parse: (text) => ({ hosts: text.split(',') }),
  },

  settings(options) {
    const hosts = options.hosts && [...new Set(options.hosts)];
    return { hosts, workers: options.workers ?? hosts?.length };
  },

  commands: () => ['ssh'],
  checkCommands: requireSsh,

  createDriver: (context) =>
    new ChildDriver(context, {
      prepare: ({ host }) =>
        host === null
          ? {}
          : { command: buildSshArgv(host, context.spec), login: { program: 'ssh', failureStatus: 255 } },
    }),

  preview(launch, [id = '']) {
    const { spec } = launch;
    const text = buildPilotScript({ ...launch, isStreamed: true }, { id });
    return {
      commands: (spec.hosts ?? []).map((host) => formatCommand({ argv: [...buildSshArgv(host, spec), ...SHELL_ARGV] })),
      files: [{ path: pilotPath(launch, id, 'sh'), text }],
    };
  },
};
