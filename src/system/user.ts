/** A container or a batch job may have neither HOME nor a passwd entry. */
import { homedir, userInfo } from 'node:os';

/** Node throws if the user has no passwd entry. */
function ifKnown(lookUp: () => string): string | undefined {
  try {
    return lookUp() || undefined;
  } catch {
    return undefined;
  }
}

export const homeFolder = (): string | undefined => ifKnown(homedir);

export const userName = (): string | undefined =>
  process.env.USER ?? process.env.LOGNAME ?? ifKnown(() => userInfo().username);
