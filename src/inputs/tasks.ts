/** `--tasks`: JSON Lines, each of which says what its task runs. */
import * as v from 'valibot';
import { errorMessage, inputError } from '../model/errors.ts';
import { type Member, splitMembers } from '../model/input.ts';
import { strictJson } from '../model/json.ts';
import { parseDuration } from '../model/units.ts';
import { jsonSource } from './json.ts';
import type { InputSource, SourceValue } from './source.ts';
import { Id, integerBetween, Name, objectKeyMessage, Text, validate } from './validation.ts';

const Arguments = v.pipe(v.array(Text, 'must be a list of strings'), v.minLength(1, 'is empty'));
const ShellText = v.pipe(v.string('must be shell text, or a list of arguments'), Text, v.regex(/\S/, 'is empty'));
// `lazy` is called for each value, and making a schema costs more than using it. So these only choose one.
const Command = v.lazy((given) => (Array.isArray(given) ? Arguments : ShellText));
const NAMED_STEP = { id: v.optional(Id), command: Command };
const NamedStep = v.strictObject(NAMED_STEP, objectKeyMessage(NAMED_STEP));
const Step = v.lazy((given) => (typeof given === 'object' && !Array.isArray(given) ? NamedStep : Command));
const Ids = v.array(Id);
const Paths = v.union([Text, v.array(Text)], 'must be a path, or a list of paths');

const Timeout = v.pipe(
  v.union([v.string(), v.number()], 'must be a duration'),
  v.rawCheck(({ dataset, addIssue }) => {
    try {
      if (dataset.typed && parseDuration(String(dataset.value)) === 0) addIssue({ message: 'must be more than zero' });
    } catch (error) {
      addIssue({ message: `is wrong: ${errorMessage(error)}` });
    }
  }),
);

const Amount = v.union([v.string(), v.number()], 'must be a number or a string');

const KEYS = {
  id: v.optional(Id),
  command: v.optional(Command),
  steps: v.optional(v.pipe(v.array(Step, 'must be a list of commands'), v.minLength(1, 'is empty'))),
  env: v.optional(v.record(Name, v.union([Text, v.number(), v.boolean()], 'must be a string'), 'must be an object')),
  timeout: v.optional(Timeout),
  retries: v.optional(integerBetween(0)),
  affinity: v.optional(Id),
  after: v.nullish(v.lazy((given) => (Array.isArray(given) ? Ids : Id))),
  in: v.nullish(Paths),
  out: v.nullish(Paths),
  cpus: v.nullish(Amount),
  memory: v.nullish(v.union([Amount, v.array(Amount)], 'must be a size, or a list of sizes')),
  gpus: v.nullish(Amount),
  priority: v.nullish(Amount),
  site: v.nullish(Text),
};

const Line = v.pipe(
  v.strictObject(KEYS, objectKeyMessage(KEYS)),
  v.check(
    ({ command, steps }) => (command === undefined) !== (steps === undefined),
    'must have either "command" or "steps"',
  ),
);

/** Parsing would make 3.1 of a variable's 3.10, so such a number is put in quotes. A repeated key, which parsing hides, is refused. */
function keepNumbersAsWritten(line: string, place: string): string {
  const members = splitMembers(line);
  const repeated = members.find(({ name }, index) => members.findIndex((other) => other.name === name) < index);
  if (repeated) throw inputError(`${place}: has the key "${repeated.name}" twice`);
  const env = members.find(({ name }) => name === 'env')?.value;
  const isAlteredByParsing = ({ value }: Member): boolean => /^[-\d]/.test(value) && String(Number(value)) !== value;
  if (env === undefined || !splitMembers(env).some(isAlteredByParsing)) return line;
  const buildObject = (all: Member[], formatValue: (member: Member) => string): string =>
    `{${all.map((member) => `${JSON.stringify(member.name)}:${formatValue(member)}`).join()}}`;
  const quoted = buildObject(splitMembers(env), (member) =>
    isAlteredByParsing(member) ? `"${member.value}"` : member.value,
  );
  return buildObject(members, ({ name, value }) => (name === 'env' ? quoted : value));
}

export async function taskSource(path: string, signal: AbortSignal): Promise<InputSource> {
  const { label, batches: lines } = await jsonSource(path, signal);
  async function* batches(): AsyncGenerator<SourceValue[]> {
    for await (const batch of lines) {
      yield batch.map(({ value, line, parsed }) => {
        const [text, place] = [strictJson(value), `${label}, line ${line}`];
        const taskLine = validate(Line, parsed ?? JSON.parse(text), place);
        return { value: keepNumbersAsWritten(text, place), line, taskLine };
      });
    }
  }
  return { label, batches: batches(), columns: ['id'] };
}
