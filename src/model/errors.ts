/** `USAGE` and `INPUT` are for the user to mend. The others stop a run that can be resumed. */
export const ERROR_CODES = ['USAGE', 'INPUT', 'LIVE', 'STORE', 'SITE', 'LINK', 'OUTPUT', 'SETUP', 'CLOSED'] as const;
export type ErrorCode = (typeof ERROR_CODES)[number];

/** A URL may have been given to the wrong option, and be quoted back. */
const withoutPasswords = (text: string): string => text.replace(/(rediss?:\/+[^\s:/]*:)\S*@/gi, '$1…@');

/** A fault of the world, as opposed to a bug: what happened, the other tool's own words, and a next step. */
export class DroverError extends Error {
  override readonly name = 'DroverError';
  readonly code: ErrorCode;
  readonly detail: string | undefined;
  readonly hint: string | undefined;

  constructor(code: ErrorCode, message: string, more: { detail?: string; hint?: string; cause?: unknown } = {}) {
    super(withoutPasswords(message), { cause: more.cause });
    this.code = code;
    this.detail = more.detail;
    this.hint = more.hint && withoutPasswords(more.hint);
  }
}

export function usageError(message: string, hint?: string): DroverError {
  return new DroverError('USAGE', message, { hint });
}

export function inputError(message: string, hint?: string): DroverError {
  return new DroverError('INPUT', message, { hint });
}

/** Returns a DroverError that `work` throws. Any other error is a bug, and is thrown on. */
export function catchDroverError<T>(work: () => T): T | DroverError {
  try {
    return work();
  } catch (error) {
    if (error instanceof DroverError) return error;
    throw error;
  }
}

export function invariant(holds: unknown, describe: () => string): asserts holds {
  if (!holds) throw new Error(`broken invariant: ${describe()}`);
}

/** Node has no name for these two, which are the usual troubles of a cluster's disks. The numbers are Linux's and macOS's. */
const UNNAMED = [
  { numbers: [122, 69], code: 'EDQUOT', words: 'disk quota exceeded' },
  { numbers: [116, 70], code: 'ESTALE', words: 'stale file handle' },
];

const findUnnamed = (error: unknown): (typeof UNNAMED)[number] | undefined =>
  error instanceof Error && 'errno' in error
    ? UNNAMED.find(({ numbers }) => numbers.includes(-Number(error.errno)))
    : undefined;

/** The `code` of a system or SQLite error. */
export function errorCode(error: unknown): string | undefined {
  const code = error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
  return findUnnamed(error)?.code ?? code;
}

/** True if a limit of the machine caused it, so that the user's command and files are not at fault. */
export function isShortage(error: unknown): boolean {
  return ['EMFILE', 'ENFILE', 'ENOMEM', 'EAGAIN'].includes(errorCode(error) ?? '');
}

/** An error's words, without the code and the call that Node wraps around a system error's. */
export function errorMessage(error: unknown): string {
  if (errorCode(error) === 'EMFILE') return 'too many open files; raise ulimit -n';
  const message = error instanceof Error ? error.message : String(error);
  return findUnnamed(error)?.words ?? /^E[A-Z]+: ([^,]+),/.exec(message)?.[1] ?? message;
}

/** The whole of an error as lines for a person. */
export function formatError(error: DroverError): string {
  const detail = error.detail?.trim().replace(/^(?=.)/gm, '  | ');
  return [error.message, detail, error.hint].filter(Boolean).join('\n');
}
