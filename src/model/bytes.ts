/**
 * File names and arguments are bytes, and need not be UTF-8. Drover holds them as strings in which a stray
 * byte 0xNN stands as the lone surrogate U+DCNN, so that any bytes make the round trip. `JSON.stringify`
 * escapes lone surrogates, which is why such strings travel and rest as JSON.
 */
import { isUtf8 } from 'node:buffer';

const STRAY_BASE = 0xdc00;
const STRAY = /([\udc80-\udcff])/u;

export function textFromBytes(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString();
  let text = '';
  let validFrom = 0;
  for (let at = 0; at < bytes.length; ) {
    const lead = bytes.readUInt8(at);
    const length = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (length === 1 || isUtf8(bytes.subarray(at, at + length))) {
      at += length;
    } else {
      text += bytes.toString('utf8', validFrom, at) + String.fromCharCode(STRAY_BASE + lead);
      validFrom = ++at;
    }
  }
  return text + bytes.toString('utf8', validFrom);
}

export function bytesFromText(text: string): Buffer {
  if (text.isWellFormed()) return Buffer.from(text);
  const pieces = text.split(STRAY);
  return Buffer.concat(
    pieces.map((piece, index) => (index % 2 ? Buffer.of(piece.charCodeAt(0) - STRAY_BASE) : Buffer.from(piece))),
  );
}

/** Users' text made fit for one line of a message: no control characters, and no longer than `width`. */
export function printable(text: string, width = 80): string {
  const escapes: Record<string, string> = { '\n': '\\n', '\r': '\\r', '\t': ' ' };
  const shown = text
    .slice(0, width + 1)
    .toWellFormed()
    .replace(/\p{Cc}/gu, (control) => escapes[control] ?? `\\x${control.charCodeAt(0).toString(16).padStart(2, '0')}`);
  return shown.length > width ? `${shown.slice(0, width - 1).toWellFormed()}…` : shown;
}

/** A task's id as messages show it. */
export function quoteId(id: string): string {
  return `"${printable(id)}"`;
}
