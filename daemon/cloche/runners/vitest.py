"""vitest, which lists its own files."""

from dataclasses import replace

from cloche.runners.runner import Call, Reading, Runner, Sharing
from cloche.runners.spelling import Options, names
from cloche.v1.dispatch_pb2 import RUNNER_VITEST

_OPTIONS = Options(
    known=names("""
        allowOnly attachmentsDir bail browser c cache changed clearScreen color config configLoader
        coverage dangerouslyIgnoreUnhandledErrors detectAsyncLeaks diff dir disableConsoleIntercept
        dom environment exclude execArgv expandSnapshotDiff expect fileParallelism fsModuleCache
        fsModuleCachePath globals hideSkippedTests hookTimeout includeTaskLocation injectCjsGlobals
        isolate logHeapUsage maxConcurrency maxWorkers minWorkers mode open outputFile p
        passWithNoTests pool poolOptions printConsoleTrace project r repeats reporter retry root
        run sequence shard silent slowTestThreshold strictTags teardownTimeout testTimeout
        typecheck u ui update vmMemoryLimit w watch workspace
    """),
    filters=names("t testNamePattern tagsFilter"),
)
# These do something other than run the files that the configuration finds.
_OTHER_COMMANDS = ("bench", "doctor", "init", "list", "related", "typecheck")


def _read(call: Call) -> Reading:
    reading = _OPTIONS.read(call)
    for command in _OTHER_COMMANDS:
        if command in call.arguments:
            whole = f"Cloche does not know how to split `vitest {command}`"
            # Only a first word is surely the command, and a listing would carry that out.
            files = () if call.arguments[0] == command else None
            return replace(reading, files=files, whole=whole)
    return reading


VITEST = Runner(
    RUNNER_VITEST,
    "vitest",
    _read,
    programs={"vitest": ""},
    package="vitest",
    internals=r"@vitest/[\w-]+|vitest|vite|vite-node|tinypool|tinyspy|chai",
    sharing=Sharing.SANDBOX,
    loads_modules=True,
    spellings={
        "name": (),
        # It always ends its workers.
        "force_exit": (),
        "runner_arguments": (),
        "inspect_port": ("--inspect-brk=127.0.0.1:{}", "--no-file-parallelism"),
    },
)
