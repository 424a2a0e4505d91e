/** The page's state: where the user is, which is kept in the address, and what is being fetched. */
import { useEffect, useRef, useState } from 'preact/hooks';

export const TABS = ['overview', 'timeline', 'tasks', 'failures', 'machines'] as const;

export type Place = Partial<Record<'run' | 'tab' | 'task' | 'state' | 'text' | 'failure', string>>;

const placeNow = (): Place => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** A link that changes some of the place. */
export function linkTo(change: Place, from = placeNow()): string {
  return `#${new URLSearchParams(Object.entries({ ...from, ...change }).filter(([, value]) => value)).toString()}`;
}

export function goTo(change: Place, isCorrection = false): void {
  if (isCorrection) location.replace(linkTo(change));
  else location.hash = linkTo(change);
}

export function usePlace(): Place {
  const [place, setPlace] = useState(placeNow);
  useListener(window, 'hashchange', () => setPlace(placeNow()));
  return place;
}

export function useListener<Name extends keyof WindowEventMap>(
  target: Window,
  name: Name,
  listener: (event: WindowEventMap[Name]) => void,
): void {
  const latest = useRef(listener);
  latest.current = listener;
  useEffect(() => {
    const hear = (event: WindowEventMap[Name]): void => latest.current(event);
    target.addEventListener(name, hear);
    return () => target.removeEventListener(name, hear);
  }, [target, name]);
}

/** The longer an answer took, the longer until it is asked for again. */
const REST = 40;
const LEAST_REST_MS = 1500;

export interface Fetched<T> {
  /** The last answer stays while the next is on its way. */
  value?: T;
  error?: string;
  isStale: boolean;
}

/** Fetches at once when `key` changes, and at leisure when only `version` has. */
export function useFetched<T>(key: string, version: unknown, load: () => Promise<T>): Fetched<T> {
  const [answer, setAnswer] = useState<{ key?: string; value?: T; error?: string }>({});
  const latest = useRef({ version, load });
  latest.current = { version, load };
  useEffect(() => {
    let [timer, isOver] = [0, false];
    let fetched: { version: unknown } | undefined;
    const look = async (): Promise<void> => {
      const sinceMs = performance.now();
      if (!fetched || (fetched.version !== latest.current.version && !document.hidden)) {
        fetched = { version: latest.current.version };
        const next = await latest.current.load().then(
          (value) => ({ value, error: undefined }),
          (error: Error) => ({ error: error.message }),
        );
        if (!isOver) setAnswer((last) => ({ value: last.key === key ? last.value : undefined, ...next, key }));
      }
      if (!isOver)
        timer = window.setTimeout(() => void look(), Math.max(LEAST_REST_MS, REST * (performance.now() - sinceMs)));
    };
    void look();
    return () => {
      isOver = true;
      clearTimeout(timer);
    };
  }, [key]);
  return { ...answer, isStale: answer.key !== key };
}

/** The value, once it has stood still for a moment. */
export function useSettled<T>(value: T, ms: number): T {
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
