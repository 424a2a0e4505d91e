export function sumBy<Item>(items: Iterable<Item>, amount: (item: Item) => number): number {
  let total = 0;
  for (const item of items) total += amount(item);
  return total;
}

export const sum = (amounts: number[]): number => sumBy(amounts, (amount) => amount);
