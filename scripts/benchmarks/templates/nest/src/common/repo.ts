export class Repo<T extends { id: number }> {
  private rows = new Map<number, T>();
  private next = 1;
  add(row: Omit<T, 'id'>): T { const full = { ...row, id: this.next++ } as T; this.rows.set(full.id, full); return full; }
  get(id: number): T | undefined { return this.rows.get(id); }
  all(): T[] { return [...this.rows.values()]; }
  remove(id: number): boolean { return this.rows.delete(id); }
}
