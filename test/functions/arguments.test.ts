// How a function gets its input, and its setup's argument.
import { expect } from 'vitest';
import { test } from '../support/box.ts';

const TABLE = 'trees,Max Depth,input\n10,3,a\n';

test.for([
  ['def f(max_depth, trees): return [max_depth, trees]', ['3', '10']],
  ['def f(trees, ctx, seed=7, *, max_depth=0): return [trees, ctx.task, seed, max_depth]', ['10', 1, 7, '3']],
  ['def f(trees, **rest): return list(rest)', ['Max Depth', 'input']],
  ['def f(trees): return trees', '10'],
  ["def f(input, context): return input['trees']", '10'],
  ["def f(r, trees=5): return [r['input'], trees]", ['a', 5]],
  ["def f(row, c): return [row['trees'], c.task]", ['10', 1]],
  ["def f(row=None, trees=5): return row['trees']", '10'],
  ["def f(tree): return tree['input']", 'a'],
  ['def f(max_depth, tree=1, trees=2): return [tree, trees]', [1, '10']],
])('%s, over a table', async ([source, result], { box }) => {
  box.write('f.py', source);
  expect(JSON.parse(await box.out('drover run --function f.py --table -', TABLE))).toEqual(result);
});

test.for([
  ['alpha, n_iter=100, seed=1', /n_iter; did you mean "n.iter"\?.*seed; did you mean "seeds"\?/],
  ['alpha, seed=1, **rest', /did you mean "seeds"/],
  ['n_iter=100, seed=1', /did you mean "n.iter"/],
  ['n_iter', /did you mean "n.iter"/],
  ['alhpa, seeds=1', /did you mean "alpha"/],
  ['alpha, seed', /did you mean "seeds"/],
  ['alpha, beta', /a column for alpha, but there is none for beta/],
])('f(%s) is not called with a row that nearly fits', async ([parameters, message], { box }) => {
  box.write('f.py', `def f(${String(parameters)}): return 1`);
  await box.sh('drover run --function f.py --table -', 'alpha,n.iter,seeds\n0.1,5,7\n');
  expect(await box.records()).toMatchObject([{ error: expect.stringMatching(message) }]);
});

test('a function of one parameter gets a JSON object whole', async ({ box }) => {
  box.write('f.py', 'def f(x): return x');
  expect(await box.out('drover run --function f.py --jsonl -', '{"x":1}\n')).toBe('{"x":1}\n');
});

test.for([
  ['f.py', 'def add(a, b): return a + b', '::: 5 ::: 7', "a got the whole input, ['5', '7'], and b got the context"],
  ['f.py', "def add(a, b): return f'{a}{b}'", '::: 5 ::: 7', 'b got the context'],
  ['f.py', 'def f(trees, seed): return int(trees)', '--table -', 'there is none for seed'],
  ['f.mjs', 'export default (a, b) => a + b;', '::: 5 ::: 7', 'and the second the context'],
])('%s with %s fails, and says what its parameters got', async ([file, source, inputs, words], { box }) => {
  box.write(file, source);
  await box.sh(`drover run --function ${file} ${inputs}`, TABLE);
  expect(await box.records()).toMatchObject([{ error: expect.stringContaining(words) }]);
});

test.for([
  [
    'f.py',
    'class Sum:\n    def __init__(self, start): self.n = start\n    def __call__(self, x):\n        self.n += x\n        return self.n',
  ],
  ['f.mjs', 'export class Sum { constructor({ start }) { this.n = start; } run(x) { return (this.n += x); } }'],
])('a class in %s is made once, and then called', async ([file, source], { box }) => {
  box.write(file, source);
  expect(await box.out(`drover run -k -j1 --function ${file}:Sum --setup-args '{"start": 10}' --range 1-3`)).toBe(
    '11\n13\n16\n',
  );
});

test.for([
  ['f.py', 'def f(x): return x'],
  ['f.py', 'def setup(): pass\ndef f(x): return x'],
  ['f.mjs', 'export default (x) => x;'],
])('--setup-args is refused if %s has nothing to take it: %s', async ([file, source], { box }) => {
  box.write(file, source);
  expect(await box.sh(`drover run --function ${file} --setup-args 1 ::: a`)).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('has no setup'),
  });
});
