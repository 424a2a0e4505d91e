/** The page's state: where the user is, which is kept in the address, and what is being fetched. */
import { useEffect, useRef, useState } from 'preact/hooks';

export const TABS = ['overview', 'timeline', 'tasks', 'failures', 'machines'] as const;

export type Route = Partial<
  Record<'run' | 'tab' | 'task' | 'attempt' | 'state' | 'text' | 'failure' | 'page' | 'zoom', string>
>;

const readRoute = (): Route => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Returns the page of a list or a timeline, counted from 0. */
export const parsePage = ({ page }: Route): number => (/^[1-9]\d{0,8}$/.test(page ?? '') ? Number(page) - 1 : 0);

/** Builds a link that changes some of the route. Another list starts at its first page, and another task at its last attempt. */
export function linkTo(change: Route, from = readRoute()): string {
  const isOtherList = ['tab', 'state', 'text', 'failure'].some((part) => part in change);
  const route = {
    ...from,
    ...(isOtherList && { page: '', zoom: '' }),
    ...('task' in change && { attempt: '' }),
    ...change,
  };
  return `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value)).toString()}`;
}

export function goTo(change: Route, replacesHistory = false): void {
  if (replacesHistory) location.replace(linkTo(change));
  else location.hash = linkTo(change);
}

export function useRoute(): Route {
  const [route, setRoute] = useState(readRoute);
  useListener('hashchange', () => setRoute(readRoute()));
  return route;
}

export function useListener<Name extends keyof WindowEventMap>(
  name: Name,
  listener: (event: WindowEventMap[Name]) => void,
): void {
  const latest = useRef(listener);
  latest.current = listener;
  useEffect(() => {
    const forward = (event: WindowEventMap[Name]): void => latest.current(event);
    window.addEventListener(name, forward);
    return () => window.removeEventListener(name, forward);
  }, [name]);
}

/** The longer an answer took, the longer until it is asked for again, within these bounds. */
const POLL_DELAY = { times: 3, leastMs: 1000, mostMs: 5000 };
/** A request that a dead tunnel has swallowed never fails. It is made again after this long, and then twice as long. */
const FIRST_TIMEOUT_MS = 6000;

export interface Fetched<T> {
  /** The last answer stays while the next is on its way. */
  value?: T;
  error?: string;
  isStale: boolean;
}

/** Fetches at once when `key` changes, and at leisure when only `version` has, or when the last fetch failed. */
export function useFetched<T>(key: string, version: unknown, load: (signal: AbortSignal) => Promise<T>): Fetched<T> {
  const [answer, setAnswer] = useState<{ key?: string; value?: T; error?: string }>({});
  const latest = useRef({ version, load });
  latest.current = { version, load };
  useEffect(() => {
    const unmounted = new AbortController();
    let [timer, timeoutMs] = [0, FIRST_TIMEOUT_MS];
    let fetched: { version: unknown } | undefined;
    const poll = async (isFirst: boolean): Promise<void> => {
      let delayMs = POLL_DELAY.leastMs;
      if (isFirst || (!document.hidden && (!fetched || fetched.version !== latest.current.version))) {
        const [sinceMs, timeout] = [performance.now(), AbortSignal.timeout(timeoutMs)];
        fetched = { version: latest.current.version };
        try {
          const value = await latest.current.load(AbortSignal.any([unmounted.signal, timeout]));
          if (!unmounted.signal.aborted) setAnswer({ key, value });
          const tookMs = performance.now() - sinceMs;
          delayMs = Math.min(POLL_DELAY.mostMs, Math.max(delayMs, POLL_DELAY.times * tookMs));
          timeoutMs = FIRST_TIMEOUT_MS + Math.round(2 * tookMs);
        } catch (thrown) {
          fetched = undefined;
          const error = thrown instanceof Error ? thrown.message : String(thrown);
          if (timeout.aborted) timeoutMs *= 2;
          else if (!unmounted.signal.aborted)
            setAnswer((last) => ({ key, value: last.key === key ? last.value : undefined, error }));
        }
      }
      if (!unmounted.signal.aborted) timer = window.setTimeout(() => void poll(false), delayMs);
    };
    void poll(true);
    return () => {
      unmounted.abort();
      clearTimeout(timer);
    };
  }, [key]);
  const isStale = answer.key !== key;
  return { value: answer.value, error: isStale ? undefined : answer.error, isStale };
}

export function useDebounced<T>(value: T, ms: number): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), ms);
    return () => clearTimeout(timer);
  }, [value, ms]);
  return settled;
}

export function useWidth(): [ref: { current: HTMLDivElement | null }, width: number] {
  const ref = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(Math.floor(entry?.contentRect.width ?? 0)));
    if (ref.current) observer.observe(ref.current);
    return () => observer.disconnect();
  }, []);
  return [ref, width];
}
