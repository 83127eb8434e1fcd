export function label(name: string, amount: number): string {
  return `thing:${name.trim().toLowerCase()}:${amount.toFixed(2)}`;
}
