/** Each slot's attempts over time. Dragging, the wheel with Ctrl, the buttons and the keys all zoom. */
import type { JSX } from 'preact';
import { useContext, useEffect, useMemo, useRef, useState } from 'preact/hooks';
import { formatCount, formatDuration, formatSeconds } from '../../model/units.ts';
import type { RunEvent } from '../../model/views.ts';
import { Card, Empty, formatClock, type ViewProps } from './components.tsx';
import { goTo, parsePage, type Route, useDebounced, useFetched, useListener, useWidth } from './hooks.ts';
import { source } from './source.ts';
import { ThemeContext } from './theme.ts';
import { draw, Layout, type TimeWindow } from './timeline-canvas.ts';

const LEAST_WINDOW_MS = 5;
const LEAST_DRAG = 6;
const EVENTS_IN_TIP = 8;
const TIP_WIDTH = 240;
const LEGEND = { span: 'done', running: 'running', failed: 'failed', lost: 'lost, stopped or overtaken' };

function describeSpan({ lane, span }: NonNullable<ReturnType<Layout['spanAt']>>): string {
  const [from, to, count, bad, task, verdict, attempt] = span;
  const what =
    count === 1
      ? `Task ${task}${attempt > 1 ? `, attempt ${attempt}` : ''}: ${verdict}`
      : `${formatCount(count)} attempts${bad ? `, ${formatCount(bad)} without success` : ''}`;
  return `${what}, ${formatSeconds((to - from) / 1000)}\n${lane.worker}, slot ${lane.slot}`;
}

function describeEvents(events: RunEvent[]): string {
  const lines = events.slice(0, EVENTS_IN_TIP).map(({ atMs, message }) => `${formatClock(atMs, true)} ${message}`);
  return [...lines, ...(events.length > lines.length ? [`and ${events.length - lines.length} more`] : [])].join('\n');
}

function Events({ events }: { events: RunEvent[] }): JSX.Element {
  return (
    <Card title="Events" aside="the latest first">
      <ul class="rows events">
        {events
          .map(({ atMs, message }, at) => (
            <li key={at} class="row">
              <time class="faint" dateTime={new Date(atMs).toISOString()}>
                {formatClock(atMs, true)}
              </time>
              <span class="grow">{message}</span>
            </li>
          ))
          .toReversed()}
      </ul>
    </Card>
  );
}

function parseZoom({ zoom = '' }: Route): TimeWindow | undefined {
  const [fromMs = 0, toMs = 0] = zoom.split('-').map(Number);
  return toMs > fromMs ? [fromMs, toMs] : undefined;
}

export function TimelineTab({ overview: { status, atMs }, route }: ViewProps): JSX.Element {
  const [ref, width] = useWidth();
  const canvas = useRef<HTMLCanvasElement>(null);
  const theme = useContext(ThemeContext);
  const page = parsePage(route);
  const [zoomed, setZoomed] = useState(parseZoom(route));
  const [pointer, setPointer] = useState<{ x: number; y: number; downX?: number }>();
  const asked = useDebounced(zoomed, 150);
  // The wheel zooms faster than a browser lets the address change, so the address gets the zoom once it has settled.
  useEffect(() => goTo({ zoom: asked?.join('-') }, true), [asked?.join()]);
  useEffect(() => {
    if (route.zoom !== asked?.join('-')) setZoomed(parseZoom(route));
  }, [route.zoom]);
  const query = JSON.stringify([status.run, page, asked]);
  const fetched = useFetched(query, atMs, (signal) => source.timeline(status.run, page, asked, signal));
  const { value: timeline, error, isStale } = fetched;
  const layout = useMemo(
    () => (timeline && width > 0 ? new Layout(timeline, zoomed, width) : undefined),
    [timeline, zoomed, width],
  );
  useEffect(() => {
    if (canvas.current && layout) draw(canvas.current, layout);
  }, [layout, theme]);

  const [fromMs, toMs] = layout?.window ?? [0, 1];
  const show = (from: number, to: number): void =>
    setZoomed([Math.floor(from), Math.ceil(Math.max(to, from + LEAST_WINDOW_MS))]);
  const zoom = (factor: number, aboutMs = (fromMs + toMs) / 2): void =>
    show(aboutMs - (aboutMs - fromMs) * factor, aboutMs + (toMs - aboutMs) * factor);
  const pan = (share: number): void => show(fromMs + share * (toMs - fromMs), toMs + share * (toMs - fromMs));
  const moves: [key: string, label: string, name: string, move: () => void][] = [
    ['ArrowLeft', '←', 'Earlier', () => pan(-0.25)],
    ['ArrowRight', '→', 'Later', () => pan(0.25)],
    ['-', '−', 'Zoom out', () => zoom(2)],
    ['+', '+', 'Zoom in', () => zoom(0.5)],
    ['0', 'Fit', 'Show all', () => setZoomed(undefined)],
  ];
  useListener('keydown', ({ key, ctrlKey, metaKey, altKey }) => {
    if (!ctrlKey && !metaKey && !altKey && !document.querySelector('dialog'))
      moves.find(([own]) => own === key.replace('=', '+'))?.[3]();
  });
  const under = pointer && layout?.spanAt(pointer.x, pointer.y);
  const tip = under ? describeSpan(under) : pointer && layout && describeEvents(layout.eventsAt(pointer.x, pointer.y));
  const dragged =
    pointer?.downX !== undefined && Math.abs(pointer.x - pointer.downX) >= LEAST_DRAG
      ? [pointer.x, pointer.downX].toSorted((a, b) => a - b)
      : undefined;
  const release = (): void => {
    const [from = 0, to = 0, count, , task, , attempt] = under?.span ?? [];
    if (dragged && layout) show(layout.xToTime(dragged[0] ?? 0), layout.xToTime(dragged[1] ?? 0));
    else if (count === 1) goTo({ task: String(task), attempt: String(attempt) });
    else if (count && timeline) show(timeline.fromMs + 2 * from - to, timeline.fromMs + 2 * to - from);
    setPointer(undefined);
  };
  const pages = Math.min(timeline?.pages ?? 0, source.report?.timelines.length ?? Infinity);
  const events = timeline?.events ?? [];
  const isEmpty = !timeline || (timeline.lanes.length === 0 && !zoomed);
  const isBare = !timeline || (isEmpty && events.length === 0);
  return (
    <>
      <section class="card" aria-label="Timeline">
        <div class="tools row wrap">
          <div class="legend wrap small grow">
            {Object.entries(LEGEND).map(([kind, label]) => (
              <span key={kind} class="key">
                <i class={`swatch fill-${kind}`} />
                {label}
              </span>
            ))}
          </div>
          <output class="faint">{layout && formatDuration(toMs - fromMs)}</output>
          <div class="choices wrap">
            {moves.map(([key, label, name, move]) => (
              <button key={key} aria-label={name} title={name} disabled={isBare} onClick={move}>
                {label}
              </button>
            ))}
          </div>
        </div>
        <div class="timeline" ref={ref} aria-busy={isStale}>
          {!isBare && (
            <canvas
              ref={canvas}
              role="img"
              aria-label={`Attempts in ${timeline.lanes.length} slots. The Tasks tab lists them.`}
              style={{ height: layout?.height, cursor: under ? 'pointer' : 'crosshair' }}
              onPointerDown={({ offsetX: x, offsetY: y, currentTarget, pointerId }) => {
                currentTarget.setPointerCapture(pointerId);
                setPointer({ x, y, downX: x });
              }}
              onPointerMove={({ offsetX: x, offsetY: y }) => setPointer((last) => ({ x, y, downX: last?.downX }))}
              onPointerUp={release}
              onPointerLeave={() => setPointer(undefined)}
              onWheel={(event) => {
                if (!event.ctrlKey && !event.metaKey) return;
                event.preventDefault();
                zoom(Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 200))), layout?.xToTime(event.offsetX));
              }}
            />
          )}
          {dragged && (
            <div class="selection" style={{ left: dragged[0], width: (dragged[1] ?? 0) - (dragged[0] ?? 0) }} />
          )}
          {pointer && tip && !dragged && (
            <div class="tip" style={{ top: pointer.y + 16, left: Math.max(0, Math.min(pointer.x, width - TIP_WIDTH)) }}>
              {tip}
            </div>
          )}
        </div>
        {isEmpty && <Empty title={error ?? (timeline ? 'No attempt has started' : 'Reading the attempts…')} />}
        <div class="pager row wrap small">
          <span class="faint grow">{!isBare && 'Drag to zoom. Click an attempt for its output.'}</span>
          {pages > 1 && (
            <select
              aria-label="Workers"
              value={page}
              onChange={({ currentTarget }) => goTo({ page: String(Number(currentTarget.value) + 1) })}
            >
              {Array.from({ length: Math.min(pages, 2000) }, (_, at) => (
                <option key={at} value={at}>
                  Workers, page {at + 1} of {timeline?.pages}
                </option>
              ))}
            </select>
          )}
        </div>
      </section>
      {events.length > 0 && <Events events={events} />}
    </>
  );
}
