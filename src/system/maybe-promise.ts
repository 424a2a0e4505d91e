const MAX_CONCURRENT = 64;

/** On a local disk, a blocking call costs a fraction of the thread pool and its promises, which only a slow one gets. */
export type MaybePromise<T> = T | Promise<T>;

export function andThen<T, U>(value: MaybePromise<T>, next: (value: T) => MaybePromise<U>): MaybePromise<U> {
  return value instanceof Promise ? value.then(next) : next(value);
}

/** Works on many items at once, so that a file server's delays overlap. */
export async function forEachConcurrently<Item>(
  items: Item[],
  work: (item: Item) => MaybePromise<void>,
): Promise<void> {
  const rest = items.values();
  const workThroughRest = async (): Promise<void> => {
    for (const item of rest) {
      const pending = work(item);
      if (pending) await pending;
    }
  };
  await Promise.all(items.slice(0, MAX_CONCURRENT).map(workThroughRest));
}
