export function sumBy<Item>(items: Iterable<Item>, amount: (item: Item) => number): number {
  let total = 0;
  for (const item of items) total += amount(item);
  return total;
}

export const sum = (amounts: number[]): number => sumBy(amounts, (amount) => amount);

/** Returns fewer points, each the mean of `step` bins. The last reaches back, so that it has as many. */
export function downsample(values: number[], step: number): number[] {
  return values.flatMap((_, at) => {
    const part = at % step ? [] : values.slice(0, at + step).slice(-step);
    return part.length > 0 ? sum(part) / part.length : [];
  });
}
