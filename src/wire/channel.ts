/**
 * A channel is a reliable byte stream over a carrier that may lose or repeat packets, but keeps their order. Each packet
 * is kept until it is acknowledged, so a carrier that restarts empty costs only time.
 */
import { Duplex } from 'node:stream';
import { KIB, MIB } from '../model/units.ts';

export const ID_BYTES = 8;
const COUNT_BYTES = 6;
const HEADER_BYTES = ID_BYTES + 1 + 2 * COUNT_BYTES;
const PACKET_BYTES = 64 * KIB;
const WINDOW = { bytes: MIB, packets: 256 };
const ACK_DELAY_MS = 20;
const FIRST_RESEND_MS = 300;
const MAX_RESEND_MS = 1000;

const [DATA, ACK, END] = [0, 1, 2];

export interface Packet {
  id: string;
  kind: number;
  sequence: number;
  /** This many of the other side's packets have arrived. */
  ack: number;
  payload: Buffer;
}

export function parsePacket(bytes: Buffer): Packet | undefined {
  if (bytes.length < HEADER_BYTES) return undefined;
  return {
    id: bytes.toString('hex', 0, ID_BYTES),
    kind: bytes.readUInt8(ID_BYTES),
    sequence: bytes.readUIntBE(ID_BYTES + 1, COUNT_BYTES),
    ack: bytes.readUIntBE(ID_BYTES + 1 + COUNT_BYTES, COUNT_BYTES),
    payload: bytes.subarray(HEADER_BYTES),
  };
}

function encodePacket({ id, kind, sequence, ack, payload }: Packet): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  header.write(id, 'hex');
  header.writeUInt8(kind, ID_BYTES);
  header.writeUIntBE(sequence, ID_BYTES + 1, COUNT_BYTES);
  header.writeUIntBE(ack, ID_BYTES + 1 + COUNT_BYTES, COUNT_BYTES);
  return Buffer.concat([header, payload]);
}

export const opensChannel = ({ kind, sequence, ack }: Packet): boolean => kind === DATA && sequence + ack === 0;

/** Builds the answer to a packet of an unknown channel, if it needs one. */
export function buildReset({ id, kind }: Packet): Buffer | undefined {
  return kind === END ? undefined : encodePacket({ id, kind: END, sequence: 0, ack: 0, payload: Buffer.alloc(0) });
}

export class Channel extends Duplex {
  readonly #id: string;
  readonly #send: (packet: Buffer) => void;
  /** These payloads have not been acknowledged. The first `#inFlight` of them have been sent. */
  readonly #payloads: Buffer[] = [];
  #acknowledged = 0;
  #inFlight = 0;
  #bytesInFlight = 0;
  #onWritten: (() => void) | undefined;
  #receivedCount = 0;
  #unacknowledgedBytes = 0;
  #ackTimer: NodeJS.Timeout | undefined;
  #resendTimer: NodeJS.Timeout | undefined;
  #timeouts = 0;

  constructor(id: string, send: (packet: Buffer) => void) {
    super();
    this.#id = id;
    this.#send = send;
  }

  receive({ kind, sequence, ack, payload }: Packet): void {
    if (kind === END) return void this.push(null);
    this.#acknowledge(ack);
    if (kind !== DATA) return;
    if (sequence === this.#receivedCount) {
      this.#receivedCount++;
      this.#unacknowledgedBytes += payload.length;
      if (!this.readableEnded) this.push(payload);
    }
    if (this.#unacknowledgedBytes >= WINDOW.bytes / 4) this.#transmit(ACK);
    else this.#ackTimer ??= setTimeout(() => this.#transmit(ACK), ACK_DELAY_MS).unref();
  }

  /** Sends again all that may have been lost. */
  resend(): void {
    [this.#inFlight, this.#bytesInFlight] = [0, 0];
    this.#pump();
  }

  override _read(): void {}

  override _writev(chunks: { chunk: Buffer }[], done: () => void): void {
    const bytes = Buffer.concat(chunks.map(({ chunk }) => chunk));
    for (let at = 0; at < bytes.length; at += PACKET_BYTES) this.#payloads.push(bytes.subarray(at, at + PACKET_BYTES));
    this.#onWritten = done;
    this.#pump();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    clearTimeout(this.#resendTimer);
    this.#transmit(END);
    done(error);
  }

  #acknowledge(ack: number): void {
    const count = Math.min(ack - this.#acknowledged, this.#payloads.length);
    if (count <= 0) return;
    const sent = this.#payloads.splice(0, count).slice(0, this.#inFlight);
    this.#acknowledged += count;
    this.#inFlight -= sent.length;
    for (const { length } of sent) this.#bytesInFlight -= length;
    clearTimeout(this.#resendTimer);
    this.#resendTimer = undefined;
    const wasProbing = this.#timeouts > 0;
    this.#timeouts = 0;
    if (wasProbing) this.resend();
    else this.#pump();
  }

  #pump(): void {
    while (this.#bytesInFlight < WINDOW.bytes && this.#inFlight < WINDOW.packets) {
      const payload = this.#payloads[this.#inFlight];
      if (!payload) break;
      this.#transmit(DATA, this.#acknowledged + this.#inFlight, payload);
      this.#inFlight++;
      this.#bytesInFlight += payload.length;
    }
    if (this.#inFlight > 0 && !this.destroyed)
      this.#resendTimer ??= setTimeout(() => this.#probe(), FIRST_RESEND_MS).unref();
    const written = this.#inFlight === this.#payloads.length ? this.#onWritten : undefined;
    if (written) this.#onWritten = undefined;
    written?.();
  }

  /** Resends only one packet, since the other side may merely be slow. */
  #probe(): void {
    this.#transmit(DATA, this.#acknowledged, this.#payloads[0]);
    this.#timeouts++;
    const delayMs = Math.min(MAX_RESEND_MS, FIRST_RESEND_MS * this.#timeouts);
    this.#resendTimer = setTimeout(() => this.#probe(), delayMs).unref();
  }

  #transmit(kind: number, sequence = 0, payload: Buffer = Buffer.alloc(0)): void {
    clearTimeout(this.#ackTimer);
    this.#ackTimer = undefined;
    this.#unacknowledgedBytes = 0;
    this.#send(encodePacket({ id: this.#id, kind, sequence, ack: this.#receivedCount, payload }));
  }
}
