"""Holds a run's output under its cap: each file keeps its head and its tail."""

from dataclasses import dataclass


@dataclass
class Output:
    data: bytes
    failing: bool
    # By the sandbox, and by `trim`. Both take from the middle.
    omitted_bytes: int

    def trim(self, size_bytes: int) -> None:
        if (gone := len(self.data) - size_bytes) > 0:
            head = size_bytes // 2
            self.data = self.data[:head] + self.data[head + gone :]
            self.omitted_bytes += gone

    def marked(self) -> bytes:
        """The output, with a line that says what is gone."""
        if not self.omitted_bytes:
            return self.data
        head = len(self.data) // 2
        mark = f"\n[{self.omitted_bytes} bytes of output left out]\n".encode()
        return self.data[:head] + mark + self.data[head:]


def fit(outputs: list[Output], room_bytes: int) -> int:
    """Trims the longest first, and failing files only if they alone overflow. Returns the total."""
    left = room_bytes
    for failing in (True, False):
        group = sorted((o for o in outputs if o.failing == failing), key=lambda o: len(o.data))
        for index, output in enumerate(group):
            output.trim(left // (len(group) - index))
            left -= len(output.data)
    return room_bytes - left
