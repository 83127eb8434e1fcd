"""`python -m cloche.server [--auto]`, which is how a client starts the daemon."""

import sys

from cloche.core.home import Home
from cloche.server.daemon import serve

sys.exit(serve(Home(), auto_started="--auto" in sys.argv))
