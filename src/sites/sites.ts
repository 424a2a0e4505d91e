/** Starts a site's driver, or shows what that driver would do. */
import type { LaunchConfig, SiteContext, SiteDriver } from './driver.ts';
import { getSiteType } from './registry.ts';
import type { PilotPreview } from './site-type.ts';

export function createDriver(context: SiteContext): SiteDriver {
  return getSiteType(context.spec.type).createDriver(context);
}

/** What starts these pilots, and with which files. Undefined for local workers, and for containers, where that depends on the image. */
export function previewPilots(launch: LaunchConfig, pilots: string[]): PilotPreview | undefined {
  return getSiteType(launch.spec.type).preview?.(launch, pilots);
}
