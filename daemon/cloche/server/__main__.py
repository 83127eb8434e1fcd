"""`python -m cloche.server [--auto] [--key-on-stdin]`, which is how a client starts the daemon."""

import gc
import os
import sys

# Importing makes no garbage worth a collection.
gc.disable()
# structlog loads rich if it can, for a console that the daemon never writes to.
sys.modules["rich"] = None  # type: ignore[assignment]

from cloche.core.home import Home  # noqa: E402
from cloche.core.signing import KEY_VARIABLE  # noqa: E402
from cloche.server.daemon import serve  # noqa: E402

del sys.modules["rich"]
gc.freeze()
gc.enable()
if "--key-on-stdin" in sys.argv:
    os.environ[KEY_VARIABLE] = sys.stdin.read()
sys.exit(serve(Home(), auto_started="--auto" in sys.argv))
