"""`python -m pipeyard.workers.clipboard`: the clipboard server, under the name that released routes hold."""

import runpy

if __name__ == "__main__":
    runpy.run_module("pipeyard.workers.servers.clipboard", run_name="__main__", alter_sys=True)
