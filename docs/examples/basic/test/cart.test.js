import assert from 'node:assert/strict';
import test from 'node:test';
import { total } from '../cart.js';

test('an empty cart costs nothing', () => {
  assert.deepEqual(total([]), { cents: 0, shipping: 0 });
});

test('shipping is free from 50.00', () => {
  const items = [{ cents: 2500, count: 2 }];
  assert.deepEqual(total(items), { cents: 5000, shipping: 0 });
});
