// Whatever they are given, Drover's own parsers give a sound answer or a DroverError. DROVER_TEST_SEED varies it.
import { readFileSync } from 'node:fs';
import { PassThrough } from 'node:stream';
import * as fc from 'fast-check';
import * as v from 'valibot';
import { expect, test } from 'vitest';
import { parseCommand } from '../../src/inputs/placeholders.ts';
import { DroverError } from '../../src/model/errors.ts';
import { render } from '../../src/model/template.ts';
import { formatDuration, parseDuration } from '../../src/model/units.ts';
import { DIALECTS } from '../../src/sites/dialects/registry.ts';
import { buildSiteSpecs } from '../../src/sites/specs.ts';
import { encodeFrame, FrameDecoder, HEARTBEAT_FRAME } from '../../src/wire/frames.ts';
import { Link } from '../../src/wire/link.ts';
import { FromWorker } from '../../src/wire/messages.ts';

const MANY = { numRuns: Number(process.env.DROVER_FUZZ_RUNS ?? 3000) };
const textOf = (...pieces) =>
  fc
    .array(
      fc.oneof({ weight: 8, arbitrary: fc.constantFrom(...pieces) }, fc.string({ unit: 'binary', maxLength: 3 })),
      {
        maxLength: 30,
        size: 'max',
      },
    )
    .map((parts) => parts.join(''));

/** Undefined if it is refused in the proper way. */
function answerOf(parse) {
  try {
    return parse();
  } catch (error) {
    if (error instanceof DroverError) return undefined;
    throw error;
  }
}

function isValid(frame) {
  try {
    return v.is(FromWorker, new FrameDecoder().push(frame)[0]);
  } catch {
    return false;
  }
}

test('a damaged frame closes its link once, and nothing after it is heard', () => {
  const sound = { kind: 'report', sequence: 1, events: [{ kind: 'returned', attemptIds: [1, 2 ** 40] }] };
  const damage = fc.array(fc.tuple(fc.nat(60), fc.nat(255)), { minLength: 1, maxLength: 4 });
  fc.assert(
    fc.property(damage, (changes) => {
      const [stream, heard] = [new PassThrough(), []];
      const frame = encodeFrame(sound);
      for (const [at, byte] of changes) frame[at % frame.length] = byte;
      const link = new Link(stream, {
        message: (raw) => heard.push(v.parse(FromWorker, raw)),
        closed: () => heard.push('closed'),
      });
      for (const bytes of [encodeFrame(sound), frame, encodeFrame(sound)]) stream.emit('data', bytes);
      // A frame whose length has changed may still be waiting for its end.
      const keepsItsLength = frame.readUInt32BE() === frame.length - 4;
      if (keepsItsLength) expect(heard.slice(1)).toEqual(isValid(frame) ? [expect.anything(), sound] : ['closed']);
      link.close('enough');
      expect([heard[0], heard.indexOf('closed')]).toEqual([sound, heard.length - 1]);
    }),
    MANY,
  );
});

test('frames give their messages back however the stream is cut', () => {
  const message = fc.record(
    { text: fc.string({ unit: 'grapheme' }), numbers: fc.array(fc.maxSafeInteger()) },
    { noNullPrototype: true },
  );
  fc.assert(
    fc.property(fc.array(message), fc.array(fc.nat(300)), (messages, cuts) => {
      const stream = Buffer.concat(messages.flatMap((sent) => [encodeFrame(sent), HEARTBEAT_FRAME]));
      const edges = [0, ...cuts.toSorted((a, b) => a - b), Infinity];
      const decoder = new FrameDecoder();
      expect(edges.slice(1).flatMap((end, at) => decoder.push(stream.subarray(edges[at], end)))).toEqual(messages);
    }),
    MANY,
  );
});

test('a frame of random bytes closes its link, and nothing is heard', () => {
  fc.assert(
    fc.property(fc.uint8Array({ minLength: 1, maxLength: 200, size: 'max' }), (body) => {
      const [stream, heard] = [new PassThrough(), []];
      const link = new Link(stream, {
        message: (raw) => heard.push(v.parse(FromWorker, raw)),
        closed: () => heard.push('closed'),
      });
      stream.emit('data', Buffer.from([0, 0, 0, body.length, ...body]));
      expect(heard).toEqual(['closed']);
      link.close('enough');
    }),
    MANY,
  );
});

test('a duration is the sum of its parts, and what is shown of one can be typed', () => {
  fc.assert(
    fc.property(fc.nat(400), fc.nat(23), fc.nat(59), fc.nat(59), (days, hours, minutes, seconds) => {
      const ms = 1000 * (((24 * days + hours) * 60 + minutes) * 60 + seconds);
      const clock = [hours, minutes, seconds].map((part) => String(part).padStart(2, '0')).join(':');
      const spellings = [`${days}d${hours}h${minutes}m${seconds}s`, `${days}-${clock}`, ` ${ms / 1000} `, `${ms}MS`];
      expect(spellings.map(parseDuration)).toEqual([ms, ms, ms, ms]);
      expect(Math.abs(parseDuration(formatDuration(ms)) - ms)).toBeLessThanOrEqual(ms / 24);
    }),
    MANY,
  );
});

test('any other text is refused, or is a whole number of milliseconds', () => {
  fc.assert(
    fc.property(
      textOf('1', '09', '.', ':', '-', 'd', 'h', 'm', 's', 'e', ' ').map((text) => text.slice(0, 7)),
      (text) => {
        const ms = answerOf(() => parseDuration(text)) ?? 0;
        expect(Number.isSafeInteger(ms) && ms >= 0).toBe(true);
      },
    ),
    MANY,
  );
});

const SHELL = [...'\'"`$\\ \n#&();<>[]{}|=-'.split(''), '$(', '$((', '${', '<<', 'E', 'case ', ' in ', 'esac', '[[ '];
const SHAPE = { grouped: false, json: false, columns: ['a', 'b'], width: 2 };

test('a command is refused, or takes any input, and keeps all its own text in order', () => {
  fc.assert(
    fc.property(textOf(...SHELL, '{}', '{a}', '{2/.}', '{#}'), textOf(...SHELL), (command, value) => {
      const template = answerOf(() => parseCommand(command, SHAPE, () => {}));
      const input = JSON.stringify({ a: value, b: value });
      const text = template && answerOf(() => render(template, { input, task: 1, slot: 1 }));
      if (text === undefined) return;
      let at = 0;
      for (const char of command.replace(/\{[^{}]*\}/g, '').trimEnd()) at = text.indexOf(char, at) + 1 || Infinity;
      expect(at).toBeLessThanOrEqual(text.length);
    }),
    MANY,
  );
});

// Every string in the tests of real replies, and each of its lines and words.
const KNOWN = [
  ...readFileSync(new URL('../sites/dialects.test.ts', import.meta.url), 'utf8').matchAll(/'(.*?)'|`(.*?)`/gs),
]
  .map(([, single, back]) => (single ?? back).replaceAll('\\n', '\n').replaceAll('\\t', '\t'))
  .flatMap((text) => [text, ...text.split(/(?<=\n)/), ...text.split(' ')]);
const words = textOf(...KNOWN, '\n', ' ', '|', '[', ']', '1', '-', '999999999999', '{', '"').map((text) =>
  text.slice(0, 2000),
);
const replies = fc.record({
  status: fc.constantFrom(0, 0, 1, 35, 153, 255),
  stdout: words,
  stderr: fc.oneof(fc.constant(''), words),
});

test.for(Object.entries(DIALECTS))('whatever %s replies, no job id could be taken for an option', ([type, dialect]) => {
  const request = { spec: buildSiteSpecs({ on: [type] })[0], name: 'drover-x', stem: '/p/1', inputFiles: [] };
  const asked = [null, '12'].map((job) => ({ job, name: 'drover-x', index: null }));
  const queued = { ...asked[1], state: { kind: 'queued', reason: '' } };
  fc.assert(
    fc.property(replies, fc.constantFrom(null, 3), (reply, arraySize) => {
      const submission = dialect.submit({ ...request, arraySize }).parse(reply);
      const listed = dialect.list(asked, request.spec).flatMap((command) => command.parse(reply) ?? []);
      for (const command of [dialect.inspect?.(queued, request), dialect.identify, ...dialect.cancel(['12'])])
        command?.parse(reply);
      if (submission.kind === 'accepted') expect(new Set(submission.jobs).size).toBe(arraySize ?? 1);
      const ours = listed.filter(({ name }) => name === 'drover-x');
      for (const job of [...(submission.jobs ?? []), ...ours.map((one) => one.job)])
        expect(job).toMatch(/^\d[^\s\0]*$/);
      for (const { state } of listed) expect(state.leftMs ?? 0).not.toBeNaN();
    }),
    { numRuns: MANY.numRuns / 3 },
  );
});

test.for(Object.entries(DIALECTS))('a failure that %s does not explain is never an empty queue', ([, dialect]) => {
  const status = fc.constantFrom(1, 2, 127, 255, 'unfinished', 'missing');
  fc.assert(
    fc.property(fc.record({ status, stdout: fc.constant(''), stderr: fc.string() }), (reply) => {
      for (const command of dialect.list([{ job: '12', name: 'drover-x', index: null }]))
        expect(command.parse(reply)).toBeNull();
    }),
  );
});
