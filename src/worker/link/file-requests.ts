/** A worker's requests for files. Only a few are out at once, and those are made again on each new link. */
import { DroverError } from '../../model/errors.ts';
import type { FileRequest, FromWorker, ToWorker } from '../../wire/messages.ts';

const WINDOW = 16;

interface Request {
  need: FileRequest;
  isSent: boolean;
  resolve(bytes: Uint8Array): void;
  reject(error: Error): void;
}

export class FileRequests {
  readonly #requests = new Map<number, Request>();
  #send: ((message: FromWorker) => void) | undefined;
  #lastId = 0;

  request(need: FileRequest): Promise<Uint8Array> {
    return new Promise((resolve, reject) => {
      this.#requests.set(++this.#lastId, { need, isSent: false, resolve, reject });
      this.#pump();
    });
  }

  onReply({ id, bytes, error }: Extract<ToWorker, { kind: 'fileReply' }>): void {
    const request = this.#requests.get(id);
    this.#requests.delete(id);
    if (error === null) request?.resolve(bytes);
    else request?.reject(new DroverError('INPUT', error));
    this.#pump();
  }

  connect(send: ((message: FromWorker) => void) | undefined): void {
    this.#send = send;
    for (const request of this.#requests.values()) request.isSent = false;
    this.#pump();
  }

  #pump(): void {
    let place = 0;
    for (const [id, request] of this.#requests) {
      if (!this.#send || place++ >= WINDOW) return;
      if (!request.isSent) this.#send({ kind: 'fileRequest', id, ...request.need });
      request.isSent = true;
    }
  }
}
