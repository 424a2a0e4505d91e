/** Pilots that are SSH connections. The worker travels on the connection's stdin, which then carries the link. */
import { CHILD_PROCESSES, ChildDriver } from '../child-driver.ts';
import { commandLine } from '../command.ts';
import { pilotPath } from '../driver.ts';
import { pilotScript } from '../pilot-script.ts';
import { requireSsh, SHELL, sshTo } from '../remote-shell.ts';
import type { SiteType } from '../site-type.ts';

export const ssh: SiteType = {
  capabilities: { ...CHILD_PROCESSES, placement: 'namedHost', workerDelivery: 'streamed' },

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
      prepare: ({ host }) => ({ command: host === null ? undefined : sshTo(host, context.spec) }),
    }),

  preview(launch, [id = '']) {
    const { spec } = launch;
    const text = pilotScript({ ...launch, isRemote: true }, { id, isArray: false, system: undefined });
    return {
      commands: (spec.hosts ?? []).map((host) => commandLine({ argv: [...sshTo(host, spec), ...SHELL] })),
      files: [{ path: pilotPath(launch, id, 'sh'), text }],
    };
  },
};
