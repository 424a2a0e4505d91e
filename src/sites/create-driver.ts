/** This function has a file of its own so that the simulator can put its own sites in the place of the real ones. */
import { getSiteType } from './registry.ts';
import type { SiteContext, SiteDriver } from './site-type.ts';

export function createDriver(context: SiteContext): SiteDriver {
  return getSiteType(context.spec.type).createDriver(context);
}
