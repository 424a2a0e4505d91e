export type Notify = (message: string) => void;

/** What a long operation gets from whoever asked for it: a place for its notices, and a signal that gives it up. */
export interface Context {
  notify: Notify;
  signal: AbortSignal;
}
