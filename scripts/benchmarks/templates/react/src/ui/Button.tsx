export function Button(props: { onClick?: () => void; children: string; type?: 'button' | 'submit' }) {
  return <button type={props.type ?? 'button'} onClick={props.onClick}>{props.children}</button>;
}
