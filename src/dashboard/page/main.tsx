/** The page's frame: the list of runs, the state of its link, and the keys. */
import { type JSX, render } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { formatCount } from '../../model/units.ts';
import { isUnderWay, type RunRow } from '../../model/views.ts';
import { Empty, formatClock, formatRoughDuration, Modal, Progress, StateIcon } from './components.tsx';
import { goTo, linkTo, TABS, useListener, useRoute } from './hooks.ts';
import { RunPage } from './run.tsx';
import { type ServerUpdate, source } from './source.ts';
import { ThemeContext, useTheme } from './theme.ts';

const KEYS = [
  ['1 to 5', 'Overview, timeline, tasks, failures, machines'],
  ['/', 'Search the tasks'],
  ['↓ ↑ or j k', 'The next or the previous task in the list'],
  ['+ − ← → 0', 'Zoom, move and fit the timeline'],
  ['[ ]', 'The previous or the next run'],
  ['t', 'Light or dark'],
  ['Esc', 'Close'],
];

const LINK_LABELS = {
  connecting: { icon: 'waiting', text: 'Connecting' },
  open: { icon: 'done', text: 'Live' },
  lost: { icon: 'failed', text: 'Disconnected' },
  refused: { icon: 'failed', text: 'Disconnected' },
};

function RunLink({ row, isCurrent }: { row: RunRow; isCurrent: boolean }): JSX.Element {
  const { run, state, tasks, leftMs, updatedAt } = row;
  const timeLeft = leftMs === null ? state : `${formatRoughDuration(leftMs)} left`;
  const when = state === 'running' ? timeLeft : `${state}, ${formatClock(Date.parse(updatedAt))}`;
  return (
    <a href={linkTo({ run }, {})} aria-current={isCurrent && 'page'}>
      <span class="name row">
        <StateIcon state={state} />
        <b>{run}</b>
      </span>
      <Progress tasks={tasks} />
      <span class="facts wrap faint">
        <span>
          {formatCount(tasks.done)} / {formatCount(tasks.total)}
        </span>
        <span>{when}</span>
      </span>
    </a>
  );
}

function Disconnected({ link, overview }: ServerUpdate): JSX.Element {
  const hasEnded = overview && !isUnderWay(overview.status);
  const why =
    link === 'refused'
      ? 'Another dashboard has this port now. Open the address that it printed.'
      : `${hasEnded ? 'The run is over, and the dashboard has stopped.' : 'The dashboard or your SSH tunnel has stopped; this page keeps trying.'} "drover dashboard" starts a new one.`;
  return (
    <div class="banner row bad" role="alert">
      <span>
        <b>Disconnected.</b> {why} {overview && `What you see is from ${formatClock(overview.atMs, true)}.`}
      </span>
    </div>
  );
}

function App(): JSX.Element {
  const route = useRoute();
  const [theme, toggleTheme] = useTheme();
  const [data, setData] = useState<ServerUpdate>({});
  const [shown, setShown] = useState<'keys' | 'runs'>();
  const { report } = source;
  const run = report?.overview.status.run ?? route.run;
  const { link = 'connecting', runs, runError } = data;
  const overview = data.overview?.status.run === run && !runError ? data.overview : undefined;
  const toggleRuns = (): void => setShown(shown ? undefined : 'runs');
  const isDown = link === 'lost' || link === 'refused';
  useEffect(() => {
    setData((last) => ({ ...last, runError: undefined }));
    setShown(undefined);
    return source.watch(run, (more) =>
      setData((last) => (last.link === 'refused' && more.link === 'lost' ? last : { ...last, ...more })),
    );
  }, [run]);
  useEffect(() => {
    if (run === undefined && runs?.[0]) goTo({ run: runs[0].run }, true);
  }, [run, runs]);
  useEffect(() => {
    const { state, tasks } = overview?.status ?? {};
    const standing = state === 'running' && tasks?.total ? `${Math.floor((100 * tasks.done) / tasks.total)}%` : state;
    document.title = [standing, run, 'Drover'].filter(Boolean).join(' · ');
  }, [overview, run]);
  useListener('keydown', (event) => {
    const { key, ctrlKey, metaKey, altKey, target } = event;
    if (key === 'Escape' && target instanceof HTMLInputElement && !target.value) target.blur();
    if (ctrlKey || metaKey || altKey || target instanceof HTMLInputElement || document.querySelector('dialog')) return;
    const tab = TABS[Number(key) - 1];
    const other = runs?.[runs.findIndex((row) => row.run === run) + ({ '[': -1, ']': 1 }[key] ?? Number.NaN)];
    if (tab) location.hash = linkTo({ run, tab }, {});
    if (other) location.hash = linkTo({ run: other.run, tab: route.tab }, {});
    if (key === 't') toggleTheme();
    if (key === '?') setShown('keys');
    if (key !== '/') return;
    event.preventDefault();
    if (route.tab !== 'tasks') goTo({ tab: 'tasks' });
    const focus = (tries: number): void => {
      const search = document.getElementById('search');
      if (search) search.focus();
      else if (tries > 0) requestAnimationFrame(() => focus(tries - 1));
    };
    focus(30);
  });
  return (
    <ThemeContext.Provider value={theme}>
      <header class="top row">
        <svg class="logo" viewBox="0 0 24 24" aria-hidden="true">
          <rect width="24" height="24" rx="6" />
          <path d="M6 7h7M6 12h12M6 17h9" />
        </svg>
        <b class="brand">Drover</b>
        {!report && (
          <button class="small narrow" aria-expanded={shown === 'runs'} onClick={toggleRuns}>
            Runs
          </button>
        )}
        <span class="grow" />
        <span class="state faint small" role="status">
          {!report && <StateIcon state={LINK_LABELS[link].icon} />}
          {report ? `Report of ${formatClock(report.overview.atMs, true)}` : LINK_LABELS[link].text}
        </span>
        <button class="small" onClick={toggleTheme}>
          {theme === 'dark' ? 'Light' : 'Dark'}
        </button>
        <button class="small wide" onClick={() => setShown('keys')}>
          Keys
        </button>
      </header>
      <div class="frame">
        {runs && runs.length > 0 && (
          <nav class={shown === 'runs' ? 'runs open' : 'runs'} aria-label="Runs">
            {runs.map((row) => (
              <RunLink key={row.run} row={row} isCurrent={row.run === run} />
            ))}
          </nav>
        )}
        <main>
          {isDown && <Disconnected link={link} overview={overview} />}
          {overview && <RunPage key={run} overview={overview} route={route} canAct={!report && !isDown} />}
          {runError && <Empty title="This run cannot be shown">{runError}</Empty>}
          {!runError && run === undefined && runs?.length === 0 && (
            <Empty title="There are no runs yet">
              Start one, and it appears here at once. <pre>drover run --range 1-100 'sleep 1; echo {'{}'}'</pre>
            </Empty>
          )}
        </main>
      </div>
      {shown === 'keys' && (
        <Modal label="Keys" kind="question" onClose={() => setShown(undefined)}>
          <h2>Keys</h2>
          <ul class="rows">
            {KEYS.map(([keys, meaning]) => (
              <li key={keys} class="row">
                <span class="grow">{meaning}</span> <kbd>{keys}</kbd>
              </li>
            ))}
          </ul>
        </Modal>
      )}
    </ThemeContext.Provider>
  );
}

render(<App />, document.body.appendChild(document.createElement('div')));

const refreshMs = source.report?.refreshMs;
if (refreshMs)
  setInterval(() => {
    const isInUse = document.querySelector('dialog, input:focus, .timeline:hover');
    if (!isInUse) location.reload();
  }, refreshMs);
