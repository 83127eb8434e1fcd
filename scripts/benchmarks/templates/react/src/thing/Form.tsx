import { useState } from 'react';
import { Button } from '../ui/Button';
import { format } from './format';

export function Form({ onSave }: { onSave: (v: string) => void }) {
  const [name, setName] = useState('');
  const [error, setError] = useState('');
  return <form onSubmit={(e) => { e.preventDefault(); if (name) onSave(format(name)); else setError('Required'); }}>
    <label>Name<input value={name} onChange={(e) => setName(e.target.value)} /></label>
    {error && <p role="alert">{error}</p>}<Button type="submit">Save</Button></form>;
}
