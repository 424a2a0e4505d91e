/** Matches tasks against the dashboard's filters. Its server does this for a live page, and the page for a report. */
import { OTHER_FAILURES } from './statistics.ts';
import type { TaskQuery, TaskRow } from './views.ts';

export const TASKS_PER_PAGE = 100;

/** A search compares texts in lower case, with each accent joined to its letter. */
const fold = (text: string): string => text.toLowerCase().normalize().replaceAll('ς', 'σ');

/** `task` is 0 unless the text is a task's number. */
export function parseSearchText({ text: typed = '' }: TaskQuery): { text: string; task: number } {
  const text = fold(typed.trim());
  return { text, task: /^#?\d+$/.test(text) ? Number(text.replace('#', '')) : 0 };
}

/** `groups` are the run's failure groups. A failure that is in none of them counts among the other failures. */
export function createTaskFilter(
  query: TaskQuery,
  groups: { key: string }[],
): (row: TaskRow, input: string) => boolean {
  const { state, failure } = query;
  const { text, task } = parseSearchText(query);
  const findGroup = (key: string | null): string | null =>
    key === null || failure !== OTHER_FAILURES || groups.some((group) => group.key === key) ? key : OTHER_FAILURES;
  return (row, input) =>
    (state ?? row.state) === row.state &&
    (failure === undefined || failure === findGroup(row.failure)) &&
    (row.task === task || fold(row.error ?? '').includes(text) || fold(input).includes(text));
}
