/** The protocol between a client and a coordinator: calls and their answers. Arguments and results are JSON. */
import type { Duplex } from 'node:stream';
import * as v from 'valibot';
import { DroverError, ERROR_CODES, errorMessage } from '../model/errors.ts';
import { keepAlive } from '../model/timers.ts';
import { MINUTE_MS } from '../model/units.ts';
import { Link } from './link.ts';
import { WIRE_VERSION } from './messages.ts';

const HEARTBEAT_MS = MINUTE_MS;
/** A client runs its user's code, which may keep it from beating for long. */
const CLIENT_PATIENCE_MS = 10 * MINUTE_MS;

const Call = v.object({ id: v.number(), version: v.string(), method: v.string(), json: v.string() });
const Answer = v.object({
  id: v.number(),
  json: v.string(),
  bytes: v.array(v.instance(Uint8Array)),
  error: v.optional(
    v.object({
      code: v.picklist(ERROR_CODES),
      message: v.string(),
      detail: v.optional(v.string()),
      hint: v.optional(v.string()),
    }),
  ),
});

/** A result, with any bytes that go beside it. */
export class WithBytes<Value> {
  readonly value: Value;
  readonly bytes: Uint8Array[];

  constructor(value: Value, bytes: Uint8Array[]) {
    this.value = value;
    this.bytes = bytes;
  }
}

type Method = (argument: never) => unknown;
type Answered<Result> = Result extends WithBytes<unknown> ? Result : WithBytes<Result>;

/** Whoever has a client's key can run any command, so arguments need no more checking than the caller's types gave. */
export function answerCalls(
  stream: Duplex,
  isHere: boolean,
  methods: Record<string, Method>,
  closed: () => void,
): () => void {
  const answer = async ({ id, version, method, json }: v.InferOutput<typeof Call>): Promise<void> => {
    try {
      if (version !== WIRE_VERSION)
        throw new DroverError(
          'LINK',
          `refused: the client is Drover ${version}, and the coordinator is ${WIRE_VERSION}`,
        );
      const result: unknown = await Reflect.apply(Reflect.get(methods, method), methods, [JSON.parse(json)]);
      const { value, bytes } = result instanceof WithBytes ? result : new WithBytes(result, []);
      link.send({ id, json: JSON.stringify(value ?? null), bytes });
    } catch (error) {
      const { code, detail, hint } = error instanceof DroverError ? error : new DroverError('LINK', '');
      link.send({
        id,
        json: 'null',
        bytes: [],
        error: { code, message: error instanceof DroverError ? error.message : errorMessage(error), detail, hint },
      });
    }
  };
  const link = new Link<object>(stream, { message: (raw) => void answer(v.parse(Call, raw)), closed });
  // A socket on this host says for itself when its other end has gone.
  link.startHeartbeats(CLIENT_PATIENCE_MS, !isHere);
  return () => link.close('the pool closed');
}

/** It keeps the process alive only while a call is waiting for its answer. */
export class Caller<Methods extends Record<keyof Methods, Method>> {
  /** Set once the link has closed. */
  lost: DroverError | undefined;
  readonly #link: Link<v.InferOutput<typeof Call>>;
  readonly #waiting = new Map<
    number,
    { resolve: (answer: v.InferOutput<typeof Answer>) => void; reject: (error: Error) => void }
  >();
  #lastId = 0;

  constructor(stream: Duplex) {
    this.#link = new Link(stream, {
      message: (raw) => {
        const answer = v.parse(Answer, raw);
        this.#waiting.get(answer.id)?.resolve(answer);
      },
      closed: (reason) => {
        this.lost = new DroverError('LINK', `lost the pool: ${reason}`);
        for (const { reject } of this.#waiting.values()) reject(this.lost);
      },
    });
    this.#link.startHeartbeats(HEARTBEAT_MS, true);
  }

  /** With `isIdle`, waiting for it is no reason for the process to stay. */
  async call<Name extends keyof Methods & string>(
    method: Name,
    argument: Parameters<Methods[Name]>[0],
    isIdle = false,
  ): Promise<Answered<Awaited<ReturnType<Methods[Name]>>>> {
    if (this.lost) throw this.lost;
    const id = ++this.#lastId;
    try {
      const answer = new Promise<v.InferOutput<typeof Answer>>((resolve, reject) => {
        this.#waiting.set(id, { resolve, reject });
        this.#link.send({ id, version: WIRE_VERSION, method, json: JSON.stringify(argument ?? null) });
      });
      const { json, bytes, error } = await (isIdle ? answer : keepAlive(answer));
      if (error) throw new DroverError(error.code, error.message, error);
      // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- Both sides are the same version.
      return new WithBytes(JSON.parse(json), bytes) as Answered<Awaited<ReturnType<Methods[Name]>>>;
    } finally {
      this.#waiting.delete(id);
    }
  }

  close(): void {
    this.#link.close('it was closed');
  }
}
