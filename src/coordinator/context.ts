import type { RunId } from '../model/run.ts';
import type { SiteOptions } from '../model/site.ts';
import type { State } from '../scheduler/state.ts';
import type { Store } from '../store/store.ts';
import type { Inbox } from './inbox.ts';
import type { LiveRun, Work } from './live-run.ts';

/** The parts of a coordinator share this. They only read the scheduler's state, and change it by posting events. */
export interface CoordinatorContext {
  store: Store;
  where: SiteOptions;
  state: State;
  inbox: Inbox;
  runs: Map<RunId, LiveRun>;
  /** This has the work of each live run, and of each broadcast. */
  works: Map<RunId, Work>;
  notify: (message: string) => void;
}
