import { useState } from 'react';
import { Button } from '../ui/Button';
import { format } from './format';

export function List({ items }: { items: string[] }) {
  const [rows, setRows] = useState(items);
  if (!rows.length) return <p>No things</p>;
  return <ul>{rows.map((row) => <li key={row}><span>{format(row)}</span><Button onClick={() => setRows(rows.filter((r) => r !== row))}>{`Remove ${row}`}</Button></li>)}</ul>;
}
