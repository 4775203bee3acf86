"""`python -m acai_hpc.agent RUN_FOLDER SCRIPT`: the first thing that a batch script does."""

import signal
import sys
from pathlib import Path

from acai_hpc.agent import supervision
from acai_hpc.agent.attempt import run_attempt
from acai_hpc.store.run_folder import RunFolder

if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, supervision.WATCHED)
    supervision.exit_like(run_attempt(RunFolder(Path(sys.argv[1])), script=sys.argv[2]))
