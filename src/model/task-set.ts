/** A set of task numbers, at one bit for each. */
export class TaskSet {
  #bits = new Uint8Array(1024);

  has(task: number): boolean {
    return ((this.#bits[Math.floor(task / 8)] ?? 0) & (1 << (task % 8))) !== 0;
  }

  add(task: number): void {
    const byte = Math.floor(task / 8);
    if (byte >= this.#bits.length) this.#bits = Buffer.concat([this.#bits], 2 * byte);
    this.#bits[byte] = (this.#bits[byte] ?? 0) | (1 << (task % 8));
  }
}
