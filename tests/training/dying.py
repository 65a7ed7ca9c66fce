"""A script that sends a run each deadly signal at each point of a save. It forks, so as to import PyTorch once."""

import os
import signal
import sys
from functools import partial
from pathlib import Path

from tests.training.kit import POINTS_OF_A_SAVE, quiet, run_into

if __name__ == "__main__":
    quiet()
    for number in (signal.SIGTERM, signal.SIGKILL):
        for point in POINTS_OF_A_SAVE:
            if os.fork() == 0:
                run_into(partial(signal.raise_signal, number), point, Path(sys.argv[1], f"{number.name}-{point}"))
                os._exit(0)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == -number
