/** Workers on the coordinator's own host. */
import { hostname } from 'node:os';
import { spell } from '../../model/option-names.ts';
import { CHILD_CAPABILITIES, ChildDriver } from '../child-driver.ts';
import { detectEnclosingJob } from '../enclosing-job.ts';
import type { SiteType } from '../site-type.ts';

export const local: SiteType = {
  capabilities: { ...CHILD_CAPABILITIES, isLocal: true },

  settings: ({ redis, node }, { isFallbackOnly, lasting }) => ({
    link: lasting || redis !== undefined ? 'tcp' : 'pipe',
    // A path that was given for a cluster's nodes says nothing of this host.
    node: isFallbackOnly ? undefined : node,
    sendNode: false,
  }),

  warning({ isFallbackOnly }) {
    const job = isFallbackOnly ? undefined : detectEnclosingJob(process.env, hostname());
    if (job?.nodes === 1 && job.isOutside)
      return spell`local workers run on this host, and not in job ${job.id}; --on allocation uses the job's node`;
    if (!job || job.nodes === 1) return undefined;
    return spell`this job has ${job.nodes} nodes, but local workers use only this one; --on allocation uses them all`;
  },

  createDriver: (context) => new ChildDriver(context),
};
