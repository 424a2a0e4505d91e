/** The dialects build their commands' arguments and environments with these functions. */
import { groupBy } from '../../model/maps.ts';
import { MIB, SECOND_MS } from '../../model/units.ts';

export function ifSet<Value>(value: Value | undefined | null, args: (value: Value) => string[]): string[] {
  return value === undefined || value === null ? [] : args(value);
}

export function megabytes(bytes: number): number {
  return Math.ceil(bytes / MIB);
}

export function omitVariables(inherited: NodeJS.ProcessEnv, names: RegExp): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(inherited).filter(([name]) => !names.test(name)));
}

/** A job is written `ID`, or `ID;SERVER` when later commands must name its server too. */
export function splitJob(job: string): { id: string; server: string } {
  const [, id = '', server = ''] = /^([^;]*);?(.*)$/.exec(job) ?? [];
  return { id, server };
}

export function groupByServer(jobs: string[]): [server: string, ids: string[]][] {
  const groups = groupBy(jobs.map(splitJob), ({ server }) => server);
  return [...groups].map(([server, own]) => [server, own.map(({ id }) => id)]);
}

export function withServer(id: string, server: string | undefined): string {
  return server ? `${id};${server}` : id;
}

/** Writes `HH:MM:SS`, with as many hours as it takes. */
export function formatHms(ms: number): string {
  const seconds = Math.ceil(ms / SECOND_MS);
  const parts = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60, seconds % 60];
  return parts.map((part) => String(part).padStart(2, '0')).join(':');
}

/** A trial needs a job script only for its directives. */
export function buildEmptyScript(directives: string[]): string {
  return ['#!/bin/bash', ...directives, 'true', ''].join('\n');
}
