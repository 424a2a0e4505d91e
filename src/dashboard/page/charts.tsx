/** Amounts over time, and the histogram of task times. */
import type { JSX } from 'preact';
import { useContext, useEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import { downsample, sum } from '../../model/sum.ts';
import { formatCount, formatSeconds } from '../../model/units.ts';
import type { DurationHistogram, TimeSeries } from '../../model/views.ts';
import { Card, Empty, formatClock } from './components.tsx';
import { useWidth } from './hooks.ts';
import { CANVAS_FONT, readThemeColour, ThemeContext } from './theme.ts';

const HEIGHT = 180;
const MAX_POINTS = 120;

interface Trace {
  label: string;
  colour: string;
  values: number[];
  /** A dashed line has no fill under it. */
  isDashed?: boolean;
}

const compact = (amount: number): string =>
  amount.toLocaleString('en', { notation: 'compact', maximumSignificantDigits: 3 });

function buildPlotOptions(traces: Trace[], width: number, onCursor: (index: number | null) => void): uPlot.Options {
  const axis = { stroke: readThemeColour('muted'), font: CANVAS_FONT, ticks: { show: false } };
  const grid = { stroke: readThemeColour('line'), width: 1 };
  const isBrief = ({ scales }: uPlot): boolean => (scales.x?.max ?? 0) - (scales.x?.min ?? 0) < 600;
  return {
    width,
    height: HEIGHT,
    legend: { show: false },
    padding: [8, 24, 0, 0],
    cursor: { y: false, drag: { x: false }, sync: { key: 'time' } },
    scales: { y: { range: (_, __, most) => [0, (most || 1) * 1.08] } },
    axes: [
      {
        ...axis,
        size: 28,
        space: 84,
        grid: { show: false },
        values: (plot, times) =>
          times.map((seconds) => (seconds % 1 ? '' : formatClock(1000 * seconds, isBrief(plot)))),
      },
      { ...axis, size: 44, grid, values: (_, amounts) => amounts.map(compact) },
    ],
    series: [
      {},
      ...traces.map(({ colour, isDashed }) => ({
        stroke: readThemeColour(colour),
        width: 1.5,
        points: { show: false },
        ...(isDashed ? { dash: [4, 4] } : { fill: `${readThemeColour(colour)}26` }),
      })),
    ],
    hooks: { setCursor: [({ cursor }) => onCursor(cursor.idx ?? null)] },
  };
}

type TimeChartProps = { title: string; series: TimeSeries; traces: Trace[]; step: number };

function TimeChart({ title, series, traces, step }: TimeChartProps): JSX.Element {
  const [ref, width] = useWidth();
  const theme = useContext(ThemeContext);
  const plot = useRef<uPlot>();
  const [cursor, setCursor] = useState<number | null>(null);
  const columns = traces.map(({ values }) => downsample(values, step));
  const times = (columns[0] ?? []).map(
    (_, at) => (series.fromMs + Math.min((at + 0.5) * step, series.done.length) * series.widthMs) / 1000,
  );
  const isEmpty = times.length < 2 || !columns.flat().some((value) => value > 0);
  useEffect(() => {
    if (!ref.current || width === 0 || isEmpty) return undefined;
    const made = new uPlot(buildPlotOptions(traces, width, setCursor), [times, ...columns], ref.current);
    plot.current = made;
    return () => {
      plot.current = undefined;
      made.destroy();
    };
  }, [width, theme, isEmpty, traces.length]);
  useEffect(() => plot.current?.setData([times, ...columns]), [series]);
  const peak = Math.max(0, ...(columns[0] ?? []));
  const legend = traces.map(({ label, colour, isDashed }, at) => (
    <span key={label} class="key">
      <i class={isDashed ? 'stroke dashed' : 'stroke'} style={{ color: `var(--${colour})` }} />
      {label} {cursor !== null && <b>{compact(columns[at]?.[cursor] ?? 0)}</b>}
    </span>
  ));
  return (
    <Card title={title} aside={!isEmpty && legend}>
      <div class="chart" ref={ref} role="img" aria-label={`${title}: at most ${compact(peak)}`} hidden={isEmpty} />
      {isEmpty && <Empty title="Nothing to draw yet" />}
    </Card>
  );
}

export function Throughput({ series }: { series: TimeSeries }): JSX.Element {
  const { done, failed, widthMs } = series;
  const perBin = (sum(done) * widthMs) / 1000 / Math.max(1, done.filter((_, at) => series.busy[at]).length);
  // A point of only a task or two would show chance, and not pace.
  const step = Math.max(
    Math.ceil(done.length / MAX_POINTS),
    Math.min(Math.ceil(12 / (perBin || 1)), Math.floor(done.length / 16)),
  );
  const most = Math.max(...downsample(done, step), ...downsample(failed, step));
  const [factor, unit] = most >= 1 ? [1, 'second'] : most * 60 >= 1 ? [60, 'minute'] : [3600, 'hour'];
  const traces: Trace[] = [{ label: 'done', colour: 'done', values: done.map((rate) => rate * factor) }];
  if (failed.some(Boolean))
    traces.push({ label: 'failed', colour: 'failed', values: failed.map((rate) => rate * factor), isDashed: true });
  return <TimeChart title={`Tasks per ${most > 0 ? unit : 'second'}`} series={series} traces={traces} step={step} />;
}

export function BusySlots({ series }: { series: TimeSeries }): JSX.Element {
  const traces: Trace[] = [{ label: 'busy', colour: 'running', values: series.busy }];
  if (series.slots.length > 0)
    traces.push({ label: 'available', colour: 'muted', values: series.slots, isDashed: true });
  return <TimeChart title="Slots" series={series} traces={traces} step={Math.ceil(series.busy.length / MAX_POINTS)} />;
}

const ROUND_SECONDS = [
  ...[1e-5, 1e-4, 1e-3, 0.01, 0.1, 1].flatMap((unit) => [unit, 2 * unit, 5 * unit]),
  ...[1 / 6, 0.5, 1, 2, 5, 10, 30].map((minutes) => 60 * minutes),
  ...[1, 2, 5, 12, 24, 48, 168].map((hours) => 3600 * hours),
];

export function Histogram({ durations: { bins, medianSeconds } }: { durations: DurationHistogram }): JSX.Element {
  const most = Math.max(...bins.map(({ count }) => count));
  const [from, to] = [bins[0]?.fromSeconds ?? 1, bins.at(-1)?.toSeconds ?? 2];
  const round = ROUND_SECONDS.filter((seconds) => seconds > from && seconds < to);
  const ticks = round.length > 1 ? round.filter((_, at) => at % Math.ceil(round.length / 6) === 0) : [medianSeconds];
  return (
    <div class="histogram" role="img" aria-label={`Half the tasks took under ${formatSeconds(medianSeconds)}`}>
      {bins.map(({ fromSeconds, toSeconds, count }, at) => (
        <div key={at} title={`${formatCount(count)} from ${formatSeconds(fromSeconds)} to ${formatSeconds(toSeconds)}`}>
          {count > 0 && <i style={{ height: `${(100 * count) / most}%` }} />}
        </div>
      ))}
      {ticks.map((seconds) => (
        <span key={seconds} style={{ left: `${(100 * Math.log(seconds / from)) / Math.log(to / from)}%` }}>
          {formatSeconds(seconds)}
        </span>
      ))}
    </div>
  );
}
