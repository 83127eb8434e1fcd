import { render, screen } from '@testing-library/react';
import userEvent from '@testing-library/user-event';
import { List } from './List';

test('empty', () => { render(<List items={[]} />); expect(screen.getByText('No things')).toBeInTheDocument(); });
test('lists', () => { render(<List items={['a', 'b']} />); expect(screen.getAllByRole('listitem')).toHaveLength(2); });
test('removes', async () => { render(<List items={['a', 'b']} />); await userEvent.click(screen.getByRole('button', { name: 'Remove a' })); expect(screen.queryByText('thing a')).toBeNull(); expect(screen.getByText('thing b')).toBeInTheDocument(); });
