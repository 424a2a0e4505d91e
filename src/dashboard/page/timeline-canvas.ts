/** Draws a timeline's lanes on a canvas, and finds what is under a point. */
import type { RunEvent, Span, Timeline } from '../../model/views.ts';
import { formatClock } from './components.tsx';
import { CANVAS_FONT, readThemeColour } from './theme.ts';

export type TimeWindow = [fromMs: number, toMs: number];

const AXIS = 24;
const WORKER_GAP = 6;
const EVENT_ROW = 20;
const MARKER_RADIUS = 5;
const TICKS_MS = [
  ...[1, 10, 100].flatMap((ms) => [ms, 2 * ms, 5 * ms]),
  ...[1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, 86_400, 604_800].map((seconds) => 1000 * seconds),
];

export class Layout {
  readonly timeline: Timeline;
  readonly window: TimeWindow;
  readonly width: number;
  readonly left: number;
  readonly height: number;
  readonly laneHeight: number;
  readonly tops: number[] = [];

  constructor(timeline: Timeline, zoomed: TimeWindow | undefined, width: number) {
    const { lanes, fromMs, toMs } = timeline;
    this.timeline = timeline;
    this.window = zoomed ?? [fromMs, Math.max(toMs, fromMs + 1)];
    this.width = width;
    this.left = width < 520 ? 72 : 112;
    const workers = new Set(lanes.map(({ worker }) => worker)).size;
    this.laneHeight = Math.max(workers === lanes.length ? 12 : 6, Math.min(26, Math.floor(480 / lanes.length)));
    let top = AXIS + (timeline.events.length > 0 ? EVENT_ROW : 0) - this.laneHeight;
    for (const [at, { worker }] of lanes.entries()) {
      top += this.laneHeight + (lanes[at - 1]?.worker === worker ? 0 : WORKER_GAP);
      this.tops.push(top);
    }
    this.height = top + this.laneHeight + WORKER_GAP;
  }

  timeToX(ms: number): number {
    const [fromMs, toMs] = this.window;
    return this.left + ((ms - fromMs) * (this.width - this.left)) / (toMs - fromMs);
  }

  xToTime(x: number): number {
    const [fromMs, toMs] = this.window;
    return fromMs + ((x - this.left) * (toMs - fromMs)) / (this.width - this.left);
  }

  /** Gives the events within the window. A marker at its end is moved in, so that all of it shows. */
  listMarkers(): (RunEvent & { x: number })[] {
    const [fromMs, toMs] = this.window;
    return this.timeline.events
      .filter(({ atMs }) => atMs >= fromMs && atMs <= toMs)
      .map((event) => ({ ...event, x: Math.min(this.width - MARKER_RADIUS, this.timeToX(event.atMs)) }));
  }

  eventsAt(x: number, y: number): RunEvent[] {
    if (y < AXIS || y >= AXIS + EVENT_ROW) return [];
    return this.listMarkers().filter((marker) => Math.abs(marker.x - x) <= MARKER_RADIUS + 2);
  }

  spanAt(x: number, y: number): { lane: Timeline['lanes'][number]; span: Span } | undefined {
    const { lanes, fromMs } = this.timeline;
    const lane = lanes[this.tops.findIndex((top) => y >= top && y < top + this.laneHeight)];
    const near =
      lane?.spans.filter(([from, to]) => x >= this.timeToX(fromMs + from) - 1 && x <= this.timeToX(fromMs + to) + 2) ??
      [];
    const span = near.find(([, , , bad]) => bad > 0) ?? near.at(-1);
    return lane && span && x >= this.left ? { lane, span } : undefined;
  }
}

function classifySpan([, , count, bad, , verdict]: Span): 'done' | 'running' | 'failed' | 'lost' {
  if (verdict === 'running') return 'running';
  if (bad === 0) return 'done';
  return count > 1 || verdict === 'failed' ? 'failed' : 'lost';
}

function createStripes(context: CanvasRenderingContext2D, colour: string, lean: 1 | -1): CanvasPattern | string {
  const tile = Object.assign(document.createElement('canvas'), { width: 6, height: 6 });
  const pen = tile.getContext('2d');
  if (!pen) return colour;
  Object.assign(pen, { fillStyle: colour, strokeStyle: `${readThemeColour('card')}b0`, lineWidth: 1.5 });
  pen.fillRect(0, 0, 6, 6);
  for (const x of [-6, 0, 6]) pen.stroke(new Path2D(`M${x + 3 - 3 * lean} 6l${6 * lean} -6`));
  return context.createPattern(tile, 'repeat') ?? colour;
}

function drawAxis(context: CanvasRenderingContext2D, layout: Layout): void {
  const [fromMs, toMs] = layout.window;
  const stepMs = TICKS_MS.find((ms) => layout.timeToX(fromMs + ms) - layout.left >= 100) ?? toMs - fromMs;
  const zoneMs = -60_000 * new Date(fromMs).getTimezoneOffset();
  for (let ms = Math.ceil((fromMs + zoneMs) / stepMs) * stepMs - zoneMs; ms < toMs; ms += stepMs) {
    const x = Math.round(layout.timeToX(ms));
    context.fillStyle = readThemeColour('line');
    context.fillRect(x, 6, 1, layout.height);
    context.fillStyle = readThemeColour('muted');
    if (x > layout.width - (stepMs < 1000 ? 80 : 56)) continue;
    const fraction = stepMs < 1000 ? `.${String(ms % 1000).padStart(3, '0')}` : '';
    context.fillText(formatClock(ms, stepMs < 60_000) + fraction, x + 5, 12);
  }
}

/** A marker has its message beside it, if there is room for that before the next. */
function drawEvents(context: CanvasRenderingContext2D, layout: Layout): void {
  const [markers, y, radius] = [layout.listMarkers(), AXIS + EVENT_ROW / 2, MARKER_RADIUS];
  context.fillStyle = readThemeColour('muted');
  if (layout.timeline.events.length > 0) context.fillText('events', 0, y);
  context.fillStyle = context.strokeStyle = readThemeColour('text');
  context.setLineDash([2, 3]);
  for (const [at, { x: exact, message }] of markers.entries()) {
    const x = Math.floor(exact) + 0.5;
    context.stroke(new Path2D(`M${x} ${y}V${layout.height}`));
    const diamond = new Path2D(`M${x - radius} ${y}L${x} ${y - radius}L${x + radius} ${y}L${x} ${y + radius}z`);
    // oxlint-disable-next-line unicorn/no-array-fill-with-reference-type -- A canvas is no array.
    context.fill(diamond);
    const room = (markers[at + 1]?.x ?? layout.width) - x - 4 * radius;
    if (context.measureText(message).width <= room) context.fillText(message, x + 2 * radius, y);
  }
}

export function draw(canvas: HTMLCanvasElement, layout: Layout): void {
  const { timeline, width, height, left, laneHeight, tops } = layout;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext('2d');
  if (!context) return;
  Object.assign(context, { font: CANVAS_FONT, textBaseline: 'middle' }).scale(devicePixelRatio, devicePixelRatio);
  drawAxis(context, layout);
  const fills = {
    done: readThemeColour('span'),
    running: readThemeColour('running'),
    failed: createStripes(context, readThemeColour('failed'), 1),
    lost: createStripes(context, readThemeColour('warning'), -1),
  };
  const [ink, card, muted] = [readThemeColour('text'), readThemeColour('card'), readThemeColour('muted')];
  for (const [at, { worker, spans }] of timeline.lanes.entries()) {
    const [top, thickness] = [tops[at] ?? 0, laneHeight - (laneHeight > 10 ? 2 : 1)];
    context.fillStyle = muted;
    if (timeline.lanes[at - 1]?.worker !== worker)
      context.fillText(worker, 0, top + Math.max(6, thickness / 2), left - 8);
    // What went wrong is drawn last, so that it shows however narrow it is.
    for (const span of [...spans.filter(([, , , bad]) => bad === 0), ...spans.filter(([, , , bad]) => bad > 0)]) {
      const [from, to, count, bad, task] = span;
      const x = Math.max(left, layout.timeToX(timeline.fromMs + from));
      const end = Math.min(width, layout.timeToX(timeline.fromMs + to));
      if (end < left || x > width) continue;
      const size = Math.max(bad ? 2 : 0.75, end - x - (count === 1 && end - x > 3 ? 1 : 0));
      const share = bad > 0 ? Math.max(0.35, bad / count) : 1;
      context.fillStyle = fills.done;
      if (share < 1) context.fillRect(x, top, size, thickness);
      context.fillStyle = fills[classifySpan(span)];
      context.fillRect(x, top + thickness * (1 - share), size, thickness * share);
      context.fillStyle = classifySpan(span) === 'running' ? card : ink;
      if (classifySpan(span) === 'running' && size > 6) context.fillText('›', x + size - 6, top + thickness / 2);
      if (count === 1 && bad === 0 && thickness >= 14 && size > 20 + 7 * String(task).length)
        context.fillText(`#${task}`, x + 4, top + thickness / 2 + 0.5);
    }
  }
  drawEvents(context, layout);
}
