/** What a type of site declares. The rest of Drover sees only its capabilities, and never tests its name. */
import type { SiteCapabilities, SiteOptions, SiteSpec } from '../model/site.ts';
import type { LaunchConfig, SiteContext, SiteDriver } from './driver.ts';

/** The options that mean something only on some sites, with their flags. */
export const JOB_OPTIONS = {
  queue: '--queue',
  account: '--account',
  walltimeMs: '--walltime',
  submitArgs: '--submit-arg',
  submitBase: '--submit-file',
  submitHost: '--submit-host',
  nodes: '--nodes',
  connect: '--connect',
} as const;

export interface PilotPreview {
  commands: string[];
  files: { path: string; text: string }[];
}

/** The text after the colon in `--on TYPE:ARGUMENT`. A site of such a type cannot do without it. */
export interface SiteArgument {
  /** The option that holds the argument, and under which a table in drover.toml gives it. */
  option: keyof SiteOptions;
  /** The argument as the help shows it. */
  placeholder: string;
  /** A value for the option, in TOML. */
  example: string;
  /** Gives undefined if the text is no such argument. */
  parse(text: string): SiteOptions | undefined;
}

export interface SiteType {
  capabilities: SiteCapabilities;
  argument?: SiteArgument;
  /** Whether the site makes use of this one of `JOB_OPTIONS`. The user is told of any that no site uses. */
  usesOption?(option: string): boolean;
  /** The settings in which the site differs from the default, which is one worker on a pipe, with no walltime. */
  settings?(options: SiteOptions, pool: { standby: boolean; lasting: boolean }): Partial<SiteSpec>;
  /** Throws if the options cannot work. It runs no command, so it serves a dry run too. */
  checkOptions?(spec: SiteSpec): void;
  /** What the user should hear of the site, though it may be meant. */
  warning?(spec: SiteSpec): string | undefined;
  /** The commands that the site runs, as `drover doctor` lists them. */
  commands?(spec: SiteSpec): string[];
  /** Throws if a command that the site needs is missing. */
  checkCommands?(spec: SiteSpec, folder: string): Promise<void> | void;
  createDriver(context: SiteContext): SiteDriver;
  /** What `--dry-run` shows of how these pilots would start. */
  preview?(launch: LaunchConfig, pilots: string[]): PilotPreview;
}
