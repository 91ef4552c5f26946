"""For the config worker of the first release, if it is still running after an upgrade in place.

That worker imports every `workers/*/tools.py` when it is first asked for Pipeyard's tools. Finding none, it would
give its client an empty list to keep. So it ends here, and its supervisor puts the request to this release's worker.
"""

import os
import sys

if "pipeyard.workers.config.menu" in sys.modules:
    os._exit(1)
