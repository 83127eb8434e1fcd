"""`python -m cloche.cli.action prepare|test`, which `scripts/action` runs."""

import os
import shutil
import sys

from cloche.cli.action.job import Job, set_outputs

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
job = Job.from_environment()
if sys.argv[1] == "prepare":
    shutil.rmtree(job.directory, ignore_errors=True)
    job.reports.mkdir(parents=True)
    set_outputs(label=job.label, passes=job.passes, reports=job.reports)
else:
    from cloche.cli.action.testing import run_tests

    sys.exit(0 if run_tests(job) else 1)
