import { render, screen } from '@testing-library/react';
import userEvent from '@testing-library/user-event';
import { Form } from './Form';

test('requires', async () => { render(<Form onSave={() => {}} />); await userEvent.click(screen.getByRole('button')); expect(screen.getByRole('alert')).toHaveTextContent('Required'); });
test('saves', async () => { const save = vi.fn(); render(<Form onSave={save} />); await userEvent.type(screen.getByLabelText('Name'), 'abc'); await userEvent.click(screen.getByRole('button')); expect(save).toHaveBeenCalledWith('thing abc'); });
