"""What the store says when it cannot give the bytes that a digest names."""


class Damaged(Exception):
    """A stored copy differed from its digest. It is evicted, so storing it again repairs it."""

    def __init__(self, digest: str, path: str = "") -> None:
        super().__init__(f"the stored copy of {path or digest} was damaged")
        self.digest = digest
        self.path = path


class Missing(Exception):
    """The store does not hold a digest."""

    def __init__(self, digest: str, path: str = "") -> None:
        super().__init__(f"the store has no copy of {path or digest}")
        self.digest = digest
        self.path = path
