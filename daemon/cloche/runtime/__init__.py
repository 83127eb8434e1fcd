"""The life of an operation, from T1 to T2."""
