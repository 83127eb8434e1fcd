"""Short views of a result, whose files are known by their first names."""

from cloche.v1 import result_pb2 as pb

PASSED, FAILED, NO_TESTS = pb.VERDICT_PASSED, pb.VERDICT_FAILED, pb.VERDICT_NO_TESTS


def short(path):
    return path.rpartition("/")[2].partition(".")[0]


def verdicts(result):
    return {short(file.path): file.verdict for file in result.files}


def failures(result):
    return {short(failure.file): failure for failure in reversed(result.failures)}


def told(result, name):
    return "".join(each.message for each in result.failures if short(each.file) == name)


def counts(result):
    return result.counts.passed, result.counts.failed, result.counts.skipped, result.counts.todo
