/** The dashboard's search for tasks is narrowed down in SQL. */
import type { RunId, StoredTaskState } from '../../model/run.ts';
import { JOIN_WORKER, RESULT, type StoredResult } from './results.ts';
import { pageLength, type StoreReader, selectRows } from './store-reader.ts';

export interface TaskSearch {
  state: StoredTaskState | undefined;
  /** This is the text to look for, with its case folded. */
  text: string;
  task: number;
}

/**
 * Finds up to `most` tasks that may match, from one position up to but not including another. The caller decides which
 * do.
 */
export function searchTasks(
  store: StoreReader,
  run: RunId,
  from: number,
  to: number,
  { state, text, task }: TaskSearch,
  most: number,
): StoredResult[] {
  const rest = `FROM tasks t INDEXED BY tasks_by_position
    LEFT JOIN attempts a ON a.id = t.last_attempt ${JOIN_WORKER}
    WHERE t.run = ?1 AND t.position >= ?2 AND t.position < ?3 AND (?4 IS NULL OR t.state = ?4)
    AND (t.task = ?5 OR (t.state != 'done' AND a.error IS NOT NULL) 
      OR instr(lower(t.input), ?7) AND instr(lower(t.input), ?8) AND (?9 = '*' OR t.input GLOB ?9 OR instr(t.input, '\\u')))
    ORDER BY t.position LIMIT ?6`;
  // SQLite folds the case of ASCII alone. The two longest stretches of that narrow the search enough.
  const [one = '', other = ''] = text
    .split(/[^!-~]|=/)
    .toSorted((a, b) => b.length - a.length)
    .map((word) => JSON.stringify(word).slice(1, -1));
  // The first few other letters must be there in either case, unless they can be written in more than one way.
  const letters = (text.match(/[^ -~]/gu) ?? []).filter(
    (letter) => /\p{L}/u.test(letter) && letter.normalize('NFD') === letter,
  );
  const cases = letters.slice(0, 3).map((letter) => `[${letter.replace('σ', 'σς')}${letter.toUpperCase()}]*`);
  const limit = store.read((database) => pageLength(database, run, most, true));
  return selectRows(store, RESULT, rest, run, from, to, state ?? null, task, limit, one, other, `*${cases.join('')}`);
}
