"""Decides whether receipts prove what a gate demands. It needs no daemon and no state."""
