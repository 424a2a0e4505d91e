/** This module puts lists into tables. */

export const WORKER_HEADINGS = ['WORKER', 'HOST', 'STATE', 'SLOTS', 'DONE', 'FAILED', 'CPU', 'MEMORY'];

export function formatTable(rows: string[][]): string {
  const width = (column: number): number => rows.reduce((widest, row) => Math.max(widest, row[column]?.length ?? 0), 0);
  const widths = rows[0]?.map((_, column) => width(column)) ?? [];
  const pad = (cell: string, column: number): string => cell.padEnd(widths[column] ?? 0);
  return rows.map((row) => row.map(pad).join('  ').trimEnd()).join('\n');
}
