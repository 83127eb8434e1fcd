export function format(name: string): string {
  return `thing ${name.trim()}`;
}
