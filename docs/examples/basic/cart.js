export function total(items) {
  const cents = items.reduce((sum, item) => sum + item.cents * item.count, 0);
  const shipping = cents === 0 || cents >= 5000 ? 0 : 499;
  return { cents, shipping };
}
