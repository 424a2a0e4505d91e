/** Options of GNU parallel and xargs that Drover lacks, each with what to do instead. */
const ADVICE: [flags: string, advice: string][] = [
  [
    '--pipe --pipepart --pipe-part --block --round-robin --tee',
    'Split the data into files first, as with split(1), and give their names as inputs.',
  ],
  ['--slf --sshloginfile --nonall --onall', 'Name the hosts with --on ssh:HOST,HOST, or in drover.toml.'],
  [
    '--transfer --transferfile --tf --basefile --bf --trc',
    'Use --file to send files, and --return to bring them back.',
  ],
  [
    '--resume --resume-failed --retry-failed',
    'Give the run a --name and repeat the line, or use "drover resume [--failed]".',
  ],
  ['-X -m --xargs', 'Use -N COUNT to give each task several inputs.'],
  ['-I -i --replace --plus --rpl', 'The placeholders are {}, {.}, {/}, {//}, {/.}, {#}, {%}, {1} and {name}.'],
  ['--header --csv -C', 'Use --table FILE for a table with a header, or --colsep to split lines.'],
  ['-q --quote', 'Put the whole command in single quotes.'],
  ['-u --ungroup', 'Use --line-buffer.'],
  ['-d --delimiter', 'Inputs are lines, or with -0 separated by NULs.'],
  ['--tagstring --tag-string', 'Use --tag, or --format jsonl.'],
  ['-P --max-procs', 'Use -j.'],
  ['--wd', 'Use --workdir.'],
  ['--shuf', 'Use --shuffle.'],
  ['--dryrun', 'Use --dry-run.'],
  ['--halt-on-error', 'Use --halt.'],
  ['--delay --load --memfree --nice --semaphore --sem --tmux --cleanup --trim --will-cite', 'Leave it out.'],
];

export function adviceFor(typed: string): { flag: string; advice: string } | undefined {
  const flag = typed.startsWith('--') ? typed.replace(/=.*/s, '') : typed.slice(0, 2);
  const advice = ADVICE.find(([flags]) => flags.split(' ').includes(flag))?.[1];
  return advice === undefined ? undefined : { flag, advice };
}
