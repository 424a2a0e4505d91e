/** Only a few of a worker's requests for files are out at once, and those are made again on each new link. */
import { DroverError } from '../../model/errors.ts';
import type { FileRequest, FromWorker, ToWorker } from '../../wire/messages.ts';

const MAX_IN_FLIGHT = 16;

interface PendingRequest {
  request: FileRequest;
  isSent: boolean;
  resolve(bytes: Uint8Array): void;
  reject(error: Error): void;
}

export class FileRequests {
  readonly #requests = new Map<number, PendingRequest>();
  #send: ((message: FromWorker) => void) | undefined;
  #lastId = 0;

  request(request: FileRequest): Promise<Uint8Array> {
    return new Promise((resolve, reject) => {
      this.#lastId++;
      this.#requests.set(this.#lastId, { request, isSent: false, resolve, reject });
      this.#pump();
    });
  }

  onReply({ id, bytes, error }: Extract<ToWorker, { kind: 'fileReply' }>): void {
    const pending = this.#requests.get(id);
    this.#requests.delete(id);
    if (error === null) pending?.resolve(bytes);
    else pending?.reject(new DroverError('INPUT', error));
    this.#pump();
  }

  connect(send: ((message: FromWorker) => void) | undefined): void {
    this.#send = send;
    for (const pending of this.#requests.values()) pending.isSent = false;
    this.#pump();
  }

  #pump(): void {
    let room = MAX_IN_FLIGHT;
    for (const [id, pending] of this.#requests) {
      if (!this.#send || room === 0) return;
      if (!pending.isSent) this.#send({ kind: 'fileRequest', id, ...pending.request });
      pending.isSent = true;
      room--;
    }
  }
}
