"""jest, which lists its own files."""

from cloche.runners.runner import Runner, Sharing
from cloche.runners.spelling import Options, names
from cloche.v1.dispatch_pb2 import RUNNER_JEST

_OPTIONS = Options(
    known=names("""
        all automock b bail c cache cacheDirectory changedFilesWithAncestor changedSince ci
        clearMocks collectCoverage collectCoverageFrom color colors config coverage
        coverageDirectory coveragePathIgnorePatterns coverageProvider coverageReporters
        coverageThreshold debug detectLeaks detectOpenHandles e env errorOnDeprecated expand filter
        findRelatedTests forceExit globalSetup globalTeardown globals haste i ignoreProjects
        injectGlobals json lastCommit logHeapUsage maxConcurrency maxWorkers moduleDirectories
        moduleFileExtensions moduleNameMapper modulePathIgnorePatterns modulePaths noStackTrace
        notify notifyMode o onlyChanged openHandlesTimeout outputFile passWithNoTests preset
        prettierPath projects randomize reporters resetMocks resetModules resolver restoreMocks
        rootDir roots runInBand runTestsByPath runner seed selectProjects setupFiles
        setupFilesAfterEnv shard showSeed silent skipFilter snapshotSerializers testEnvironment
        testEnvironmentOptions testLocationInResults testMatch testPathIgnorePatterns
        testPathPattern testPathPatterns testRegex testResultsProcessor testRunner testSequencer
        testTimeout timers transform transformIgnorePatterns u unmockedModulePathPatterns
        updateSnapshot useStderr verbose w waitForUnhandledRejections watch watchAll
        watchPathIgnorePatterns watchman workerGracefulExitTimeout workerIdleMemoryLimit
        workerThreads
    """),
    filters=names("t testNamePattern"),
)

JEST = Runner(
    RUNNER_JEST,
    "jest",
    _OPTIONS.read,
    programs={"jest": ""},
    package="jest",
    launchers=("jest-cli",),
    internals=r"@jest/[\w-]+|expect|jest|jest-(circus|jasmine2|runner|runtime|snapshot|each|mock"
    r"|resolve|util|worker)",
    sharing=Sharing.SANDBOX,
    loads_modules=True,
    spellings={
        "name": (),
        "force_exit": ("--forceExit",),
        # Prettier would rewrite all of a file that gains an inline snapshot.
        "update_snapshots": ("--prettierPath=",),
        "runner_arguments": (),
        "inspect_port": (),
    },
)
