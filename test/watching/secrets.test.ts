// A report publishes no secret, and keeps ordinary inputs.
import { expect, test as unit } from 'vitest';
import { Redactor } from '../../src/secrets/redactor.ts';
import { gate, numbers, test } from '../support/box.ts';
import { parseReport } from '../support/watching.ts';

function hidden(text) {
  const secrets = new Redactor({ env: {}, workdir: '/', command: text }, {});
  return secrets.redact(text);
}

// What stands between « and » is the secret.
unit.for([
  `tool --password «hunter2x» --api-key «K» -H 'Authorization: Bearer «T»' in.txt`,
  `tool --password='«it'\\''s a pass phrase»' --token "«two words»" --db-pass «pa$$w0rd» -v`,
  'PGPASSWORD=«swordfish» DB_PASS=«123456» OPENAI_KEY=«abcdefghij» API_KEY_2=«zzz» psql',
  'docker run -e AWS_SECRET_ACCESS_KEY=«wJal/K7MDENG+bPx» --env=HF_TOKEN=«hush-hush» image',
  `curl -u me:«swordfish» -H "X-Api-Key: «abc»" -H 'X-Auth-Token: «plain»' -H 'Cookie: «a=1; b=2»' url`,
  `curl -H "Authorization: Bearer "'«tok en»'"" --password ""'«a b»'"" "pg://me:"'«c d»'"@db" -H "Accept: x"`,
  `curl 'https://h/x?page=2&access_token=«abc»&X-Amz-Signature=«0a1b2c3d4e»&q=1'`,
  'psql postgres://me:«p@ss»@db:5432/x redis://:«pw»@db s3://id:«abc/def»@bucket',
  'git clone https://«0123456789abcdef0123»@example.org/r.git',
  `curl -d '{"user":"me","password":"«a\\"b»","clientSecret":«1234»}' -d "{\\"token\\":\\"«xyz»\\"}"`,
  `Command '['tool', '--password', '«hunter»', 'x']' returned 1; {'api_key': '«abc»'}`,
  'mysql -u root -p«swordfish» lab; sshpass -p «sesame» ssh h; redis-cli -h db -a «opensesame» ping',
  `tool --secret='«{"a":"b c"}»' --password «two\\ words» --header=Authorization:Bearer\\ «abc»`,
  'aws configure set aws_secret_access_key «Ab1Cd2Ef3»; echo «sesame» | docker login --password-stdin',
  'using token «9f8e7d6c» from <password>«sesame»</password>',
  `lftp -u me,«sesame» h; lftp -e 'ls' --user 'me,«a b»' h; lftp -u me,'«c d»' h; lftp -u "me,"'«e f»'"" h`,
  `smbclient //h/s -U me%«sesame»; smbclient -U 'LAB\\me%«a b»' //h/s; rpcclient --user=me%«x,y» h`,
  `sqlplus me/«sesame»@db @a.sql; sqlplus -S 'me/«abc»@//h:1521/x'; sqlldr userid=me/«xyz» a; expdp me/"«p@ss»"@db`,
  'Server=db;Uid=me;Pwd=«sesame»;Encrypt=yes',
  'aws_secret_access_key = «abcdef»\npassword: «sesame»\n',
  'tool --key «a1b2c3d4» --token \\\n  «sesame» --auth «me:pw»',
  `using «ghp_${'a1'.repeat(18)}» and «hf_${'Ab'.repeat(17)}»`,
  '-----BEGIN RSA PRIVATE KEY-----\n«MIIE\nabcd»\n-----END RSA PRIVATE KEY-----',
])('it is hidden in %s', (marked) => {
  expect(hidden(marked.replace(/[«»]/g, ''))).toBe(marked.replace(/«.*?»/gs, '[hidden]'));
});

unit.for([
  'search --keyword=apoptosis --keywords {keywords} max_tokens=100000 MAX_TOKENS=100000 --max-new-tokens 4096',
  'fit --tokenizer bert-base-uncased token_count=123456 pad_token=endoftext TOKENIZERS_PARALLELISM=false',
  'sort --key=2 key=sample_001 batch_key=condition --sort-key timestamp primary_key=patient_id KEY_COLUMN=patient',
  'ffmpeg -pass 2 passes=100000 --bypass cache-layer lowpass=100000 high_pass=2000 compass=north-east',
  'session=20240101T1200 qc_pass=good token_id=50256; the password was wrong',
  'author=darwin authority=linnaeus credit=100000 monkey=capuchin secretion=insulin passage=P12345 private=true',
  'tool --password "$PW" --token $(cat token.txt) --api-key {key} --password-file pw.txt --no-password data.csv',
  'sqlplus / as sysdba @sql/a.sql; sqlplus -S /nolog; sqlplus me/$PW@db; lftp -u "me,$PW" h; lftp -u me h; sort -u a,b',
  'tool --token --verbose --credentials /etc/passwd pg://me:$PW@db',
  'curl http://localhost:8080/a@b ssh://git@example.org/r.git; mkdir -p out; docker run -u 1000:1000 image',
  `SyntaxError: Unexpected token: else\nPASS: test_io\nKeyError: 'sample'\nPassword: \nnext`,
  'sha=9fceb02d0ae598e95dc970b74767f19372d61af8 task-0123456789012345678901234 a Bearer token is missing',
])('nothing is hidden in %s', (text) => {
  expect(hidden(text)).toBe(text);
});

test('a report of a live run has no key, and hides the secrets that tasks print', async ({ box }) => {
  box.env.API_TOKEN = 'hush-hush';
  const command = `echo $API_TOKEN $SALT $MODE redis://me:open-sesame@db; [ {} = 1 ] || ${gate()}`;
  box.start(`drover run --name n -j2 --env SALT=a1b2c3d4e5f6g7h8i9 --env MODE=verbose '${command}' ::: 1 2`);
  await box.untilStatus(({ tasks }) => tasks.done === 1);
  expect(await box.out('drover report')).toBe('n.html\n');
  const html = box.read('n.html');
  expect(Object.values(parseReport(html).outputs)[0].stdout.text).toBe(
    '[hidden] [hidden] verbose redis://me:[hidden]@db\n',
  );
  const keys = box.read('home/runs/n/client.access').match(/[\w+/=-]{24,}/g);
  expect(keys).not.toBeNull();
  for (const secret of ['hush-hush', 'a1b2c3d4', 'open-sesame', ...keys]) expect(html).not.toContain(secret);
});

test('no piece of a secret is left where a report has cut a text', async ({ box }) => {
  const [key, own] = ['/correct-horse-battery-9f8e7d6c5b4a', 'first line 1\nsecond line 2'];
  const cut = (at) => `printf %s $AWS_SECRET; printf %${2000 + at}s; printf "%${260 + at}s$AWS_SECRET" x >&2; false`;
  const tasks = [
    ...numbers(10).map((at) => ({ command: cut(4 * Number(at)) })),
    { command: 'echo "$MY_PASSWORD" >&2; false', env: { MY_PASSWORD: own } },
    { command: `: ${'x'.repeat(70)} redis://me:open-sesame-open-sesame@db; false` },
  ];
  box.write('tasks.jsonl', tasks.map((task) => JSON.stringify(task)).join('\n'));
  await box.sh(`AWS_SECRET=${key} drover run --name n --env AWS_SECRET --tasks tasks.jsonl; drover report`);
  expect(parseReport(box.read('n.html')).tasks).toHaveLength(12);
  expect(box.read('n.html')).not.toMatch(/correct-h|rse-batt|7d6c5b4a|second line|open-ses/);
});

test('a secret is hidden where it is not set, even after the run has gone on with another', async ({ box }) => {
  const line = `drover run --name n --keep-done --env DB 'echo $LAB_TOKEN $DB $X $MODE; : --password "$X" {}' :::`;
  const same = 'DB=pg://me:swordfish@db X=sesame MODE=verbose';
  await box.out(`LAB_TOKEN=first-hush ${same} ${line} a; LAB_TOKEN=second-hush ${same} ${line} a b`);
  await box.out('drover report');
  expect(Object.values(parseReport(box.read('n.html')).outputs).map(({ stdout }) => stdout.text)).toEqual([
    '[hidden] pg://me:[hidden]@db [hidden] verbose\n',
    '[hidden] pg://me:[hidden]@db [hidden] verbose\n',
  ]);
  expect(box.read('home/runs/n/fingerprints.json')).not.toMatch(/hush|swordfish|sesame/);
});

test('no report is made if a secret that was passed on is not set and has no fingerprint', async ({ box }) => {
  await box.out("LAB_TOKEN=hush-hush drover run --name n --env LAB_TOKEN 'echo $LAB_TOKEN' ::: a");
  const refused = await box.sh('rm home/runs/n/fingerprints.json; drover report');
  expect([refused.status, refused.stderr]).toEqual([2, expect.stringContaining('$LAB_TOKEN is not set here')]);
  expect(await box.out('LAB_TOKEN=hush-hush drover report -o -')).toContain('"[hidden] a\\n"');
});

test("a table's secret columns are hidden, in its labels, messages and coloured output", async ({ box }) => {
  box.write('t.csv', 'keyword,max_tokens,login,api_token\napoptosis,100000,"open sesame, it\'s me",hush-hush\n');
  const command = `: --keyword={keyword} --password "{login}"; echo {login} {api_token} | grep --color=always s.same >&2; false`;
  box.write('command', command);
  await box.sh('drover run --name n --table t.csv "$(cat command)"; drover report');
  const { tasks, overview } = parseReport(box.read('n.html'));
  expect([tasks[0].label, overview.failures[0].message, overview.status.command]).toEqual([
    'keyword=apoptosis max_tokens=100000 login=[hidden] api_token=[hidden]',
    'exit code 1: [hidden] [hidden]',
    command,
  ]);
  expect(box.read('n.html')).not.toMatch(/sesame|hush/);
});

test("a function's inputs, results and errors, and a task file's steps, hold no secret", async ({ box }) => {
  box.write(
    'f.mjs',
    `export default ({ n, db }) => { if (n) throw new Error(\`no \${db.password}\`); return { n, apiKey: 'made-up' }; };`,
  );
  box.write(
    'in.jsonl',
    [0, 1].map((n) => JSON.stringify({ n, db: { host: 'lab-db', password: 'swordfish' } })).join('\n'),
  );
  box.write(
    'tasks.jsonl',
    JSON.stringify({
      steps: [['echo', '--secret', 'sesame'], 'echo sesame; echo $C; : --token $C'],
      env: { C: 'letmein' },
    }),
  );
  await box.sh('drover run --name f --function f.mjs --jsonl in.jsonl; drover report f');
  await box.sh(`drover run --name t --tasks tasks.jsonl; drover report t`);
  const [calls, steps] = [box.read('f.html'), box.read('t.html')];
  expect(parseReport(calls).tasks[1]).toMatchObject({
    label: '{"n":1,"db":{"host":"lab-db","password":"[hidden]"}}',
    error: 'Error: no [hidden]',
  });
  expect(parseReport(steps).tasks[0].command).toContain('--secret [hidden]');
  expect(calls + steps).not.toMatch(/swordfish|made-up|sesame|letmein/);
});

test("a failing --setup's secret is not in the report", async ({ box }) => {
  await box.sh(`drover run --name n --setup 'set -x; : --token hush-hush; echo hush-hush >&2; false' true ::: a`);
  await box.out('drover report');
  expect(JSON.stringify(parseReport(box.read('n.html')).overview.pilots)).toContain('"state":"ended"');
  expect(box.read('n.html')).not.toContain('hush-hush');
});
