import { expect } from 'vitest';
import { test } from '../support/box.ts';

const dryRun = (box, options) => box.out(`drover run --dry-run ${options} echo ::: a`);

test("flags lie on the working folder's file, and that on the user's own", async ({ box }) => {
  box.write(
    'config/drover/drover.toml',
    '[sites.big]\ntype = "slurm"\naccount = "mine"\nqueue = "own"\nwalltime = "9h"',
  );
  box.write(
    'drover.toml',
    '\uFEFF[sites.big]\r\nqueue = "here"\r\nwalltime = 02:00:00\r\ncpus = 8\r\nmemory = "4G"\r\nsubmit_args = ["--qos x"]\r\n',
  );
  box.write('other.toml', 'sites.big.gpus = 1');
  expect(await dryRun(box, '--on big')).toContain(
    '--cpus-per-task=8 --mem=4096M --time=120 --partition=here --account=mine --qos x',
  );
  expect(await dryRun(box, '--on big --queue flag')).toContain('--partition=flag');
  expect(await dryRun(box, '--on big --config other.toml')).toContain('--gres=gpu:1 --time=540 --partition=own');
});

test('a setup of several lines may be saved on Windows', async ({ box }) => {
  box.write('drover.toml', '[sites.local]\r\nsetup = """\r\nA=1\r\nB=2\r\n"""\r\n');
  expect(await box.out("drover run 'echo $A$B{}' ::: 3")).toBe('123\n');
});

test("a job's flags do not reach its fallback", async ({ box }) => {
  const shown = await dryRun(box, '--on slurm --queue short --workers 40 -j 2 --fallback lsf');
  expect(shown).toMatch(/Up to 4 pilots on lsf, as a fallback.*\nbsub -n 2 -R \S+ -W 60 -o /);
});

test('home moves the store, for every command and for the library', async ({ box }) => {
  delete box.env.DROVER_HOME;
  box.env.XDG_STATE_HOME = box.path('state');
  box.write('drover.toml', 'home = "moved"\n[sites.mine]\ntype = "local"\nslots = 3');
  await box.out('drover run --name a --on mine echo ::: a');
  expect(await box.records('a')).toMatchObject([{ site: 'mine' }]);
  const body = "await pool.map(shell('echo'), [1], { name: 'b' }); return pool.workers();";
  expect(await box.withPool({ on: 'mine' }, body)).toMatchObject([{ slots: 3 }]);
  expect(await box.out('ls moved/runs; ls state 2>/dev/null; true')).toBe('a\nb\n');
});

test("resume uses today's table, from any folder", async ({ box }) => {
  box.write('w/drover.toml', '[sites.a]\ntype = "local"\nsetup = "A=old"');
  await box.sh("cd w; drover run --name r --on a '[ $A = {} ]' ::: new");
  box.write('w/drover.toml', '[sites.a]\ntype = "local"\nsetup = "A=new"');
  expect((await box.sh('drover resume r --failed')).status).toBe(0);
});

test.for([
  [
    '[sites.a]\ntype = "slurm"\n\nwaltime = "1h"',
    '',
    /drover.toml:4: there is no key "waltime" in \[sites.a\]\nDid you mean walltime\?/,
  ],
  ['[sites.a]\ntype = "slurm"\nFallback-After = 1', '', /Did you mean fallback_after\?/],
  ['[sites.a]\ntype = "slurm"\nhome = "x"', '', /It belongs above the first table/],
  ['[site.a]\ntype = "slurm"', '', /drover.toml:1: there is no key "site"\nDid you mean sites\?/],
  ['queue = "x"', '', /drover.toml:1: .*\nIt belongs in a table/],
  ['[sites.a]\ntype = "slrum"', '', /drover.toml:2: type .*\nDid you mean slurm\?/],
  ['[sites.a]\nqueue = "x"', '', /drover.toml:1: the site a has no type/],
  ['[sites.slurm]\nwalltime = 2h', '', /drover.toml:2:\d+: this is not TOML/],
  ['home = "C:\\Users"', '', /drover.toml:1:\d+: this is not TOML.*single quotes/s],
  ['[sites.slurm]\nwalltime = "10:00"', '', /drover.toml:2: walltime .* ambiguous/],
  ['[sites.slurm]\nmemory = 4000', '', /has no unit/],
  ['[sites.slurm]\nworkers = [1]', '', /workers .* not a list/],
  ['[sites.a]\ntype = "ssh"', '--on a', /drover.toml:1: the site a has no hosts/],
  ['[sites.a]\ntype = "ssh"\nhosts = ["-oProxyCommand=x"]', '', /is not a host/],
  ['[sites.cluster]\ntype = "local"', '--on clustr', /--on: there is no site "clustr"\nDid you mean cluster\?/],
  [
    '[sites.a]\ntype = "local"\nfallback = "locl"',
    '',
    /drover.toml:1: the fallback of a: there is no site "locl"\nDid you mean local\?/,
  ],
  ['[sites.a]\ntype = "local"\nfallback = "b"\n[sites.b]\ntype = "local"\nfallback = "a"', '--on a', /loop: a → b → a/],
  ['', '--fallback local', /loop: local → local/],
  ['', '--config nope.toml', /cannot read .*nope.toml/],
  ['', '--on local --fallback lsf', /lsf needs bsub, which is not on the PATH\n.*--submit-host/],
  ['', '--on lsf --connect attach', /for Slurm and HTCondor/],
  ['', '--on htcondor --nodes 2', /has one node/],
  ['', '--on allocation', /it is in none/],
])('%j with "%s" is refused before anything is stored', async ([toml, options, cause], { box }) => {
  box.write('drover.toml', toml);
  expect(await box.sh(`drover run ${options} echo ::: a`)).toMatchObject({
    status: 2,
    stdout: '',
    stderr: expect.stringMatching(cause),
  });
  expect(await box.out('ls home 2>/dev/null; true')).toBe('');
});

test("a site's missing submit file matters only where the site is used", async ({ box }) => {
  box.write('drover.toml', '[sites.x]\ntype = "slurm"\nsubmit_file = "gone.sh"');
  expect(await box.out('drover run echo ::: a; drover cancel >/dev/null')).toBe('a\n');
  expect((await box.sh('drover run --on x echo ::: a')).stderr).toMatch(/drover.toml:3: submit_file .*gone.sh/);
});
