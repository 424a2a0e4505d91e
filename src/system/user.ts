/** A container or a batch job may have neither HOME nor a passwd entry, and Node then throws. */
import { homedir, userInfo } from 'node:os';
import { unlessFailing } from './files.ts';

export const homeFolder = (): string | undefined => unlessFailing(homedir) || undefined;

export const userName = (): string | undefined =>
  process.env.USER ?? process.env.LOGNAME ?? unlessFailing(() => userInfo().username || undefined);
