"""Where things are in a state directory."""

import os
from pathlib import Path


class Home:
    """The layout of `CLOCHE_HOME`. Naming a path creates nothing."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        root = root or os.environ.get("CLOCHE_HOME")
        if not root:
            import platformdirs

            try:
                root = platformdirs.user_state_dir("cloche", appauthor=False)
            except RuntimeError:
                raise OSError("This user has no home directory. Set CLOCHE_HOME.") from None
        self.root = Path(root).expanduser().absolute()
        if ".." in self.root.parts:
            # The daemon outlives the directory that this path passes through.
            self.root = self.root.resolve()
        self.config = self.root / "config.toml"
        self.profiles = self.root / "profiles"
        self.recipes = self.root / "recipes"
        self.ledger = self.root / "ledger.sqlite"
        self.keys = self.root / "keys"
        self.archive = self.root / "archive"
        self.tls = self.root / "tls"
        self.authority = self.tls / "ca"
        self.server_certs = self.tls / "server"
        self.store = self.root / "store"
        self.includes = self.root / "includes.json"
        # The weights of `cloche share`.
        self.shares = self.root / "shares.json"
        # Which cursors of `WatchLedger` belong to this ledger's history.
        self.cursors = self.root / "cursors.json"
        # One file for each accepted toolchain, named by its digest.
        self.toolchains = self.root / "toolchains"
        # The build of Node in each toolchain, which lets a listed digest outlast an upgrade.
        self.toolchain_builds = self.root / "toolchain-builds"
        # When this exists, only the builds of the digests on its lines may run.
        self.allowed_toolchains = self.root / "allowed-toolchains"
        # May be deleted at any time.
        self.cache = self.root / "cache.sqlite"
        # Emptied at each start.
        self.scratch = self.root / "scratch"
        # Held by the one daemon of this directory.
        self.lock = self.root / "daemon.lock"
        # The serving daemon's `DescribeDaemonResponse.address`, written once it listens.
        self.address = self.root / "daemon.address"
        # The `--temporal` of a daemon that has not ended its runs, for one that a client starts.
        self.temporal = self.root / "daemon.temporal"
        self.log = self.root / "daemon.log"
