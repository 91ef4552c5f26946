"""`python -m pipeyard.workers.host`: the Pi bridge, under the name that installed extensions start it by."""

import runpy

if __name__ == "__main__":
    runpy.run_module("pipeyard.workers.pi_bridge", run_name="__main__", alter_sys=True)
