/** Pilots that are pods, which the user's own kubectl starts in its present context. */
import { usageError } from '../../model/errors.ts';
import { spell } from '../../model/option-names.ts';
import type { SiteSpec } from '../../model/site.ts';
import { SECOND_MS } from '../../model/units.ts';
import { describeResult, formatCommand, isInstalled } from '../command.ts';
import { KubernetesDriver } from '../kubernetes/driver.ts';
import { planSubmission } from '../kubernetes/job.ts';
import { chooseKubectl } from '../kubernetes/kubectl.ts';
import { buildPodRequest } from '../kubernetes/pod-request.ts';
import { adviseOnRefusal, isQuotaBusy } from '../kubernetes/pod-state.ts';
import { parseTemplate } from '../kubernetes/template.ts';
import type { RequestTrial, SiteType } from '../site-type.ts';
import { BATCH_CAPABILITIES } from './batch-system.ts';
import { IMAGE_ARGUMENT } from './docker.ts';

/** One kubectl creates this many Jobs in a few seconds. */
const MAX_JOBS_AT_ONCE = 100;
const NEEDED_RIGHTS = [
  ['create', 'jobs'],
  ['patch', 'jobs'],
  ['delete', 'jobs'],
  ['create', 'pods', '--subresource=exec'],
];

export const kubernetes: SiteType = {
  capabilities: { ...BATCH_CAPABILITIES, backfills: false, workerDelivery: 'streamed' },
  argument: IMAGE_ARGUMENT,
  usesOption: (option) => option !== 'submitHost' && option !== 'nodes',

  settings({ workers = 4, connect: link = 'attach', submitBase, walltimeMs }) {
    const stated = walltimeMs === undefined ? parseTemplate(submitBase).spec.activeDeadlineSeconds : undefined;
    const walltime = {
      walltimeMs: walltimeMs ?? (stated ? stated * SECOND_MS : null),
      walltimeIsStated: Boolean(stated),
    };
    return { workers, link, submitBase, ...walltime, maxArraySize: MAX_JOBS_AT_ONCE };
  },

  checkOptions: (spec) => void buildPodRequest(spec),
  warning: (spec) => buildPodRequest(spec).notices.join('\n') || undefined,
  commands: () => ['kubectl'],

  checkCommands({ name }) {
    if (!isInstalled('kubectl'))
      throw usageError(`${name} needs kubectl, which is not on the PATH`, 'Install it, and try "kubectl get pods".');
  },

  tryRequest,
  createDriver: (context) => new KubernetesDriver(context),

  preview(launch, pilots) {
    const { manifest, scripts, notices } = planSubmission(launch, pilots.slice(0, 1));
    const argv = chooseKubectl(launch.spec, launch.folder).buildArgv(['create', `--filename=${manifest.path}`]);
    return {
      commands: [...notices.map((notice) => `# ${notice}`), formatCommand({ argv })],
      files: [manifest, ...scripts],
    };
  },
};

/** A Job is accepted even if its pod never will be, so the trial is of a bare pod. */
async function tryRequest(spec: SiteSpec, folder: string): Promise<RequestTrial> {
  const { metadata, spec: podSpec, notices } = buildPodRequest(spec);
  const kubectl = await chooseKubectl(spec, folder).pin();
  const { image, resources } = podSpec.containers?.[0] ?? {};
  const amounts = (['requests', 'limits'] as const).map((kind) => `${kind}: ${JSON.stringify(resources?.[kind])}`);
  const request = [formatCommand({ argv: kubectl.buildArgv([]) }), `image: ${image}`, ...amounts];
  for (const right of NEEDED_RIGHTS) {
    const answer = await kubectl.run(['auth', 'can-i', ...right]);
    if (answer.status === 0) continue;
    const refusal = answer.stdout.startsWith('no') ? `you may not ${right.join(' ')} there` : describeResult(answer);
    const hint = spell`Check your kubectl's context, and give a namespace in which you have the edit role with --queue.`;
    return { request, notices, refusal, hint };
  }
  const pod = {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { ...metadata, generateName: 'drover-trial-' },
    spec: podSpec,
  };
  const input = Buffer.from(JSON.stringify(pod));
  const result = await kubectl.run(['create', '--dry-run=server', '--filename=-'], { input });
  const refusal = describeResult(result);
  // A user who may create Jobs and no bare pods loses only this check.
  if (result.status === 0 || isQuotaBusy(refusal) || refusal.includes('cannot create resource'))
    return { request, notices, refusal: undefined };
  return { request, notices, refusal, hint: adviseOnRefusal(refusal) };
}
