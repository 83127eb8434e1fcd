"""vitest, which lists its own files."""

from cloche.runners.runner import Runner, Sharing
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
    other_commands=("bench", "doctor", "init", "list", "related", "typecheck"),
)

VITEST = Runner(
    RUNNER_VITEST,
    "vitest",
    _OPTIONS.read,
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
