import { label } from './thing.util';

describe('label', () => {
  it('formats', () => { expect(label(' A ', 1)).toBe('thing:a:1.00'); });
  it('rounds', () => { expect(label('b', 1.239)).toBe('thing:b:1.24'); });
});
