/** A site whose pilots fail is tried less and less often. Each of its submit targets backs off on its own. */
import { DroverError, formatError } from '../model/errors.ts';
import { MINUTE_MS, SECOND_MS } from '../model/units.ts';
import type { Turn } from './events.ts';
import type { Pilot, Site, SiteFailure } from './state.ts';

/** After this many failures with no worker joining in between, a submit target is only tried now and then. */
export const MAX_SITE_FAILURES = 4;
const MAX_BACKOFF_MS = 15 * MINUTE_MS;

/** A pilot counts against its site if it never became a worker, or if its submission was refused. */
export function noteSiteFailure(turn: Turn, pilot: Pilot, failure: SiteFailure, weight = 1): void {
  const { site, target } = pilot;
  // The failure of an earlier coordinator's pilot says nothing about the present ones.
  if (pilot.adopted || pilot.failuresAtSubmit < target.failures) return;
  if (site.targets.length > 1 && target.failures === 0) {
    turn.effects.notices.push(`going on without ${target.host} for now: ${formatFailure(failure)}`);
  }
  target.failures += weight;
  target.lastFailure = failure;
  target.submitAtMs = turn.nowMs + Math.min(MAX_BACKOFF_MS, SECOND_MS * 2 ** (target.failures - 1));
}

/** The job that Drover runs in cannot be replaced by a new one. */
export function noteEnclosingJobEnding(pilot: Pilot): void {
  if (pilot.site.spec.capabilities.endsWithEnclosingJob)
    suspendTarget(pilot, 'too little is left of the walltime of the job that Drover runs in', Infinity);
}

function formatFailure(failure: SiteFailure): string {
  return formatError(new DroverError('SITE', failure.message, failure));
}

export function formatSiteFailures({ targets }: Site): string {
  return targets.flatMap(({ lastFailure }) => (lastFailure ? formatFailure(lastFailure) : [])).join('\n');
}

/** The pilot's target counts as failed, and gets no submission before `untilMs`. */
export function suspendTarget({ target }: Pilot, message: string, untilMs: number): void {
  Object.assign(target, { failures: MAX_SITE_FAILURES, lastFailure: { message }, submitAtMs: untilMs });
}
