from cloche.v1 import result_pb2 as pb


def file_run(path, passed=0, failures=(), output=b"", **summary):
    """`failures` are the fields of each failing test's `Failure`."""
    verdict = "VERDICT_FAILED" if failures else "VERDICT_PASSED"
    run = pb.FileRun(summary={"path": path, "verdict": verdict} | summary, output=output)
    run.counts.passed, run.counts.failed = passed, len(failures)
    for number in range(passed):
        run.tests.add(file=path, name=f"passes {number}", status=pb.TEST_STATUS_PASSED)
    for number, fields in enumerate(failures):
        run.tests.add(file=path, name=f"fails {number}", status=pb.TEST_STATUS_FAILED)
        run.failures.add(file=path, test=f"fails {number}", **fields)
    return run
