/** JSON-RPC 2.0, which every client speaks. Parameters are checked against schemas, and failures carry Drover's codes. */
import type { Duplex } from 'node:stream';
import {
  createJSONRPCErrorResponse,
  JSONRPCClient,
  JSONRPCErrorCode,
  JSONRPCErrorException,
  type JSONRPCRequest,
  type JSONRPCResponse,
  JSONRPCServer,
} from 'json-rpc-2.0';
import * as v from 'valibot';
import type { Notify } from '../model/context.ts';
import { DroverError, ERROR_CODES, errorMessage } from '../model/errors.ts';
import { keepAlive } from '../model/timers.ts';
import { MINUTE_MS } from '../model/units.ts';
import { Link } from './link.ts';

/** The JSON-RPC code of every `DroverError`. Its own code is in the error's `data`. */
const DROVER_ERROR = -32000;
const ErrorData = v.object({
  code: v.picklist(ERROR_CODES),
  detail: v.optional(v.string()),
  hint: v.optional(v.string()),
});

export interface Method<Params, Result> {
  params: v.GenericSchema<unknown, Params>;
  run(params: Params): Result;
}

export function method<Schema extends v.GenericSchema, Result>(
  params: Schema,
  run: (params: v.InferOutput<Schema>) => Result,
): Method<v.InferOutput<Schema>, Result> {
  return { params, run };
}

export function createRpcServer(methods: Record<string, Method<unknown, unknown>>): JSONRPCServer {
  const server = new JSONRPCServer({ errorListener: () => {} });
  for (const [name, entry] of Object.entries(methods)) {
    server.addMethod(name, (given = {}) => {
      const { success, output, issues } = v.safeParse(entry.params, given);
      if (success) return entry.run(output);
      const message = `${v.getDotPath(issues[0]) ?? 'params'}: ${issues[0].message}`;
      throw new JSONRPCErrorException(message, JSONRPCErrorCode.InvalidParams, { code: 'USAGE' });
    });
  }
  server.mapErrorToJSONRPCErrorResponse = (id, error: unknown) => {
    if (error instanceof JSONRPCErrorException)
      return createJSONRPCErrorResponse(id, error.code, error.message, error.data);
    if (!(error instanceof DroverError))
      return createJSONRPCErrorResponse(id, JSONRPCErrorCode.InternalError, errorMessage(error));
    const { code, message, detail, hint } = error;
    return createJSONRPCErrorResponse(id, DROVER_ERROR, message, { code, detail, hint });
  };
  return server;
}

/** The one notification that a server sends. */
export function buildNotice(message: string): JSONRPCRequest {
  return { jsonrpc: '2.0', method: 'notice', params: { message } };
}

/**
 * On a link, a frame holds a message as JSON text, which unlike MessagePack can hold bytes that are not UTF-8. The
 * `bytes` of a call's parameters or result travel beside that text.
 */
const Frame = v.object({ json: v.string(), bytes: v.optional(v.array(v.instance(Uint8Array))) });
type Frame = v.InferOutput<typeof Frame>;

const HEARTBEAT_MS = MINUTE_MS;
/** A client runs its user's code, which may keep it from beating for long. */
const CLIENT_PATIENCE_MS = 10 * MINUTE_MS;

/** A pool's end of a client's link. */
export class RpcResponder {
  readonly #link: Link<Frame>;

  /** A socket on this host needs no heartbeats, since it says for itself when its other end has gone. */
  constructor(stream: Duplex, isLocal: boolean, server: JSONRPCServer, closed: () => void) {
    const respond = async (request: JSONRPCRequest): Promise<void> => {
      const response = await server.receive(request);
      if (!response) return;
      const bytes: Frame['bytes'] = response.result?.bytes;
      const rest = bytes ? { ...response, result: { ...response.result, bytes: [] } } : response;
      this.#link.send({ json: JSON.stringify(rest), bytes });
    };
    const message = (raw: unknown): void => {
      const { json, bytes } = v.parse(Frame, raw);
      const request: JSONRPCRequest = JSON.parse(json);
      if (bytes) request.params.bytes = bytes;
      void respond(request);
    };
    this.#link = new Link(stream, { message, closed });
    this.#link.startHeartbeats(CLIENT_PATIENCE_MS, !isLocal);
  }

  notify(message: string): void {
    this.#link.send({ json: JSON.stringify(buildNotice(message)) });
  }

  close(): void {
    this.#link.close('the pool closed');
  }
}

type Methods = Record<string, { run(params: never): unknown }>;

/** A client's end of the link. It keeps the process alive only while a call is waiting for its response. */
export class RpcCaller<Known extends Methods> {
  /** This is set once the link has closed. */
  lost: DroverError | undefined;
  readonly #link: Link<Frame>;
  readonly #client = new JSONRPCClient((request: JSONRPCRequest) => {
    const { bytes, ...params } = request.params;
    this.#link.send({ json: JSON.stringify({ ...request, params }), bytes });
  });

  constructor(stream: Duplex, notify: Notify) {
    this.#link = new Link(stream, {
      message: (raw) => {
        const { json, bytes } = v.parse(Frame, raw);
        const message: JSONRPCResponse | JSONRPCRequest = JSON.parse(json);
        if ('method' in message) return notify(String(message.params.message));
        if (bytes) message.result.bytes = bytes;
        this.#client.receive(message);
      },
      closed: (reason) => {
        this.lost = new DroverError('LINK', `lost the pool: ${reason}`);
        this.#client.rejectAllPendingRequests(reason);
      },
    });
    this.#link.startHeartbeats(HEARTBEAT_MS, true);
  }

  /** With `isIdle`, waiting for the response is no reason for the process to stay. */
  async call<Name extends keyof Known & string>(
    name: Name,
    params: Parameters<Known[Name]['run']>[0],
    isIdle = false,
  ): Promise<Awaited<ReturnType<Known[Name]['run']>>> {
    if (this.lost) throw this.lost;
    const response = Promise.resolve(this.#client.request(name, params));
    try {
      return await (isIdle ? response : keepAlive(response));
    } catch (error) {
      const data = v.safeParse(ErrorData, error instanceof JSONRPCErrorException ? error.data : undefined);
      if (data.success) throw new DroverError(data.output.code, errorMessage(error), data.output);
      throw this.lost ?? new DroverError('LINK', errorMessage(error));
    }
  }

  close(): void {
    this.#link.close('it was closed');
  }
}
