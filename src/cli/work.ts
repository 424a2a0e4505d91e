/** This opens a run and sees it through, here or in the background, for `run`, `resume` and `redo`. */
import type { Adjustments } from '../client/requests.ts';
import type { Session } from '../client/session.ts';
import { hasOutputFiles } from '../model/run.ts';
import { attend } from './attend.ts';
import { detach } from './detach.ts';
import type { Invocation } from './invocation.ts';
import { checkFiles } from './output/result-files.ts';
import type { Watchers } from './watchers.ts';

export async function work(
  { face, args, background, exit }: Invocation,
  { output, isDetached, pool, where }: Adjustments,
  watchers: Watchers,
  readsStdin: boolean,
  open: () => Promise<Session>,
): Promise<void> {
  face.catchSignals();
  // Nobody need follow a run on a standing pool, unless there are files to write as it goes.
  const handsOver = isDetached && pool !== undefined && !hasOutputFiles(output) && !watchers.hasDashboard();
  if (isDetached && !handsOver && !background) return exit(await detach(args, readsStdin, face));
  checkFiles(output);
  await watchers.prepare(face, where);
  const session = await open();
  await watchers.start(session.name, session.metricsSource);
  if (handsOver && (await session.handOver?.())) return face.terminal.print(session.name);
  const attending = attend(session, face, !isDetached);
  exit(await (background?.attend(session, attending) ?? attending));
}
