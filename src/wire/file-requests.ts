/** Only a few requests for files are out at once, and those are made again on each new link. */
import { NO_BYTES } from '../model/attempt.ts';
import { DroverError, errorMessage } from '../model/errors.ts';
import type { FileReply } from './messages.ts';

const MAX_IN_FLIGHT = 16;

type Send<Request> = (message: { kind: 'fileRequest'; id: number; request: Request }) => void;

interface PendingRequest<Request> {
  request: Request;
  isSent: boolean;
  resolve(bytes: Uint8Array): void;
  reject(error: Error): void;
}

export class FileRequests<Request> {
  readonly #requests = new Map<number, PendingRequest<Request>>();
  #send: Send<Request> | undefined;
  #lastId = 0;

  /** Rejects with the code `INPUT` if the other side cannot answer. */
  request(request: Request): Promise<Uint8Array> {
    return new Promise((resolve, reject) => {
      this.#lastId++;
      this.#requests.set(this.#lastId, { request, isSent: false, resolve, reject });
      this.#pump();
    });
  }

  onReply({ id, bytes, error }: Omit<FileReply, 'kind'>): void {
    const pending = this.#requests.get(id);
    this.#requests.delete(id);
    if (error === null) pending?.resolve(bytes);
    else pending?.reject(new DroverError('INPUT', error));
    this.#pump();
  }

  /** Makes the chosen requests fail without waiting for their replies. */
  cancel(isChosen: (request: Request) => boolean, error: string): void {
    for (const [id, { request }] of this.#requests) if (isChosen(request)) this.onReply({ id, bytes: NO_BYTES, error });
  }

  connect(send: Send<Request> | undefined): void {
    this.#send = send;
    for (const pending of this.#requests.values()) pending.isSent = false;
    this.#pump();
  }

  #pump(): void {
    let room = MAX_IN_FLIGHT;
    for (const [id, pending] of this.#requests) {
      if (!this.#send || room === 0) return;
      if (!pending.isSent) this.#send({ kind: 'fileRequest', id, request: pending.request });
      pending.isSent = true;
      room--;
    }
  }
}

/** Builds the reply to a request from the bytes that are being read for it. */
export async function buildFileReply(id: number, reading: Promise<Uint8Array>): Promise<FileReply> {
  try {
    return { kind: 'fileReply', id, bytes: await reading, error: null };
  } catch (error) {
    return { kind: 'fileReply', id, bytes: NO_BYTES, error: errorMessage(error) };
  }
}
