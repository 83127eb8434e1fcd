"""The limits of the daemon. A profile holds those of a sandbox, and a cache has its own size."""

from typing import NamedTuple

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB


# Not a dataclass: importing that module would add a tenth to the command line's start-up.
class Limits(NamedTuple):
    # Requests
    request_id_bytes: int = 256
    message_bytes: int = 64 * MIB
    test_files: int = 10_000
    default_deadline_ms: int = 3_600_000
    default_page_size: int = 100
    page_size: int = 1_000

    # Options
    attempts_of_a_file: int = 1_000
    # This holds for the texts of one request's options together.
    option_bytes: int = 96 * KIB
    # A shorter value of `--env` is not masked in output.
    secret_characters: int = 8
    # So much of a value's start or end is masked too, since messages get cut.
    secret_part_characters: int = 12
    # A run names this many changed files that `--update-snapshots` does not take.
    untaken_files: int = 20
    # A run keeps this much of what its tests wrote.
    kept_bytes: int = 32 * MIB
    kept_files: int = 2_000
    inspected_s: float = 3600
    # `--failed` looks this far back in the caller's runs for the workspace's last.
    searched_operations: int = 1_000
    shown_flaky: int = 10
    # This much is remembered of a file that failed, to tell later which of its tests are flaky.
    flake_history_bytes: int = 512 * KIB
    # After more edits among a file's inputs, it may reach any source.
    followed_edits: int = 64

    # Worlds. Each holds for the source and for the dependencies apart.
    world_files: int = 1_000_000
    world_bytes: int = 16 * GIB
    link_hops: int = 40
    # Ignored paths that a dispatch names, for the hints of its failures.
    left_out_paths: int = 100
    listed_empty_directories: int = 100
    tree_depth: int = 200
    git_s: int = 600
    # Of a tree, a commit or a `.gitattributes`, which are held in memory.
    git_object_bytes: int = 128 * MIB
    # A world's `.git` has the newest commits, and fewer where their trees would pass this size.
    history_commits: int = 1000
    history_tree_bytes: int = 16 * MIB
    # It has the content of the smallest tracked files up to this size, and in a repo with more
    # files than this, only of those in the root.
    git_blobs: int = 5_000
    git_blob_bytes: int = 16 * MIB
    # A new tag is noticed at once in this many directories of `refs/tags`.
    tag_directories: int = 16
    # Each checkout remembers the `.git` of this many states.
    git_directories: int = 4
    # Git is left alone for this long once it has failed twice to give the `.git` of a state.
    git_rest_s: float = 10
    # Of Yarn's `.pnp.cjs`, `.pnp.data.json` and `yarn.lock`.
    pnp_file_bytes: int = 256 * MIB
    # A result names this many of the places that its dependencies were borrowed from.
    named_lenders: int = 4
    lender_characters: int = 400
    not_installed_characters: int = 2000
    # In a checkout with no dependencies, the start of this many modules is read for what they load.
    modules_checked: int = 500
    opening_bytes: int = 4 * KIB
    link_target_bytes: int = 4095
    read_attempts: int = 3
    # Checkouts stay in memory up to these.
    held_checkouts: int = 256
    held_files: int = 2_000_000
    # Past this many files in all, a checkout goes once it has not been used for this long.
    idle_files: int = 300_000
    checkout_idle_s: float = 4 * 3600
    # A checkout that has not been used for this long gives its watches to one that lacks some.
    watch_idle_s: float = 120
    # Past this many changes between two accepts, all of the checkout is compared instead.
    unread_changes: int = 100_000
    # Each sandbox copies the changes. These hold for the source and for the dependencies apart.
    view_changes: int = 64
    view_change_bytes: int = 2 * MIB
    # So many processes make the files of a new layer, in orders of this size.
    writers: int = 2
    order_files: int = 256
    order_bytes: int = MIB
    waiting_orders: int = 24
    # Meanwhile the disk is flushed, at most once for this many files.
    flushed_files: int = 2_000

    # Toolchains and probes
    program_bytes: int = GIB
    oldest_node: int = 20
    probe_s: float = 120
    # These two hold for one recipe, and for the directories of one profile.
    frozen_files: int = 200_000
    frozen_bytes: int = 4 * GIB

    # Services. One has less time to start where its file's own limit would come first.
    service_start_s: float = 120
    service_log_bytes: int = 3 * KIB
    # So many directories of worlds are remembered with the projects that are below them.
    searched_directories: int = 50_000

    # Runners
    runner_configuration_bytes: int = MIB
    # The matches of runners' patterns are remembered for each directory, up to this many in all.
    searched_paths: int = 200_000
    # A larger file, or source map, gives a failure no lines of source.
    source_bytes: int = 16 * MIB

    # Planning
    project_file_bytes: int = MIB
    files_in_one_turn: int = 100
    cached_projects: int = 1_024
    # A script that takes longer to reach its first step goes on after T1.
    script_probe_s: float = 20
    script_events: int = 20_000
    # For each script. These are answered, one more in each run of it, where none of them counts.
    skipped_programs: int = 8
    # Steps of one script, and commands that were left out, which a plan names.
    listed_steps: int = 100
    step_output_bytes: int = 16 * KIB
    # A script with no known runner that reports more while it is planned runs again, whole.
    kept_outcome_bytes: int = MIB

    # What one sandbox reports. Each event that is kept counts with its size and overheads.
    report_memory_bytes: int = 64 * MIB
    report_event_bytes: int = 3 * MIB
    # A result is copied on its way into the archive.
    report_copies: int = 3
    report_event_overhead_bytes: int = 128
    report_failure_overhead_bytes: int = 512
    # The TAP or the JUnit XML of one command has at most this many tests.
    declared_tests: int = 200_000
    elements_for_each_test: int = 5
    # Large outcomes are judged side by side up to this size in all. A larger one is judged alone.
    outcomes_bytes: int = 4 * MIB

    # Results
    result_bytes: int = 64 * KIB
    archive_answer_bytes: int = 64 * KIB
    archived_output_bytes: int = 32 * MIB
    # More than a result can hold, however short they are.
    kept_failures: int = 400
    error_characters: int = 2_000
    search_text_bytes: int = 1_000
    # What waits in memory for a full disk to get room, before `add` gives up.
    archive_backlog_bytes: int = 64 * MIB
    # A list in a receipt is a sample beside its count. The digests cover the rest.
    receipt_names: int = 20
    receipt_name_characters: int = 200
    # A receipt, a file of keys or a policy.
    verified_file_bytes: int = 1 * MIB
    # An installer's record or shim that is larger counts byte for byte in an install's digest.
    installer_record_bytes: int = 32 * MIB
    remembered_installs: int = 256
    # Each of a result's lists of tests or of changed lines has this much, as JSON.
    listed_bytes: int = 2 * KIB
    # A longer file is compared with its base without regard to the order of its lines.
    compared_lines: int = 5_000

    # Runtime
    active_operations: int = 1_000
    slot_weight: int = 100
    # Of the time in slots that a caller has had beyond its share, only this much counts against it.
    slot_lead_s: float = 60
    attempts: int = 3
    drain_s: float = 10
    full_disk_retry_s: float = 0.5
    # A long stretch of work on the event loop lets others in this often. A call takes many turns.
    turn_s: float = 0.0005
    progress_interval_s: float = 0.05
    # A dispatch or a plan of this size is encoded beside the event loop.
    large_event_bytes: int = 32 * KIB
    remembered_large_events: int = 8
    # A thread that computes gives way this often. Python's own 5 ms add up within one call.
    thread_switch_s: float = 0.0005
    checkpoint_events: int = 64
    # A status travels twice in the trailers, escaped, and clients drop trailers above 8 KiB.
    status_bytes: int = 1500

    # Warm sandboxes
    warm_sandboxes: int = 8
    warm_idle_s: float = 300
    # Long enough for a reply to leave before the next boot competes with it.
    warm_refill_delay_s: float = 0.005
    # A run's reused files are reported once its first sandbox has started, or after this long.
    head_start_s: float = 0.05

    # Parked runs. Together they also take at most an eighth of the machine's memory.
    parked_runs: int = 4
    # So many runners wait beside those, for whatever file is edited next.
    standbys: int = 2
    parked_bytes: int = 1536 * MIB
    # Timers run on while a run is parked, and runners have some of a minute.
    parked_age_s: float = 55
    parked_renewal_s: float = 40
    # A run that takes longer to get to its place is given up.
    parking_s: float = 15
    # Long enough for a result to be committed and shown first.
    parking_delay_s: float = 0.05
    parking_check_s: float = 0.25
    parked_files: int = 200
    parked_head_bytes: int = 64 * KIB
    # For each of so many packages, so many files count as edited lately.
    edited_places: int = 64
    edited_files: int = 3

    # A spare sandbox starts when this many cores have gone unused for so long.
    spare_cores: float = 0.6
    spare_watch_s: float = 0.05

    # Sealed caches. One is made once it would have this many modules that the last one lacks.
    worth_sealing: int = 20
    sealed_modules: int = 20_000
    # The sandbox that makes one stops after this long, and keeps what it has.
    sealing_s: float = 30
    sealing_delay_s: float = 0.3
    resealing_s: float = 60
    seal_orders: int = 8
    sealed_places: int = 256

    # Reuse
    # `pass_age` in config.toml replaces this for passes and plans.
    reuse_age_s: int = 24 * 3600
    # Runs remembered for each version of a file, so that a few branches can take turns.
    reuse_entries: int = 8
    # Pairs of worlds whose difference is remembered. Each package may have a layer.
    reuse_comparisons: int = 256
    reuse_changed_paths: int = 50_000
    # A larger pass is loaded only when its turn comes to be reported.
    reuse_inline_bytes: int = 2 * KIB
    reuse_run_bytes: int = 4 * MIB
    # Reuse by function loads at most this many files, to find what edited modules compile to.
    function_probes: int = 4
    # This holds for one module's code, and for one group's lcov.
    measured_text_bytes: int = 64 * MIB

    # Passes that travel. A file must fit in one message.
    pass_file_bytes: int = 48 * MIB
    # This holds for one file once it is unpacked, and roughly for all that a caller has imported.
    unpacked_passes_bytes: int = 192 * MIB
    imported_files: int = 256
    exported_commits: int = 8
    clock_skew_s: int = 300
    # A test file that has failed in more worlds than this takes no foreign pass.
    failed_worlds: int = 64

    # Transfers between stores. The first two are for one message.
    transfer_bytes: int = 4 * MIB
    transfer_objects: int = 2_000
    remembered_nodes: int = 500_000
    upload_path_characters: int = MIB
    # For each caller. One more makes the oldest begin its message again.
    uploads_at_once: int = 32
    # The store of a caller that uploads.
    upload_store_bytes: int = 4 * GIB

    # Fleet. The first two keep a workflow within Temporal's limits on history and activities.
    batches: int = 4_000
    batches_at_once: int = 480
    batch_least_ms: int = 100
    batch_most_ms: int = 5_000
    batch_attempts: int = 5
    workers: int = 10_000
    worker_silence_s: float = 10
    worker_rest_s: float = 5
    worker_report_s: float = 2
    queue_wait_s: float = 10
    fleet_check_s: float = 1
    temporal_call_s: float = 5

    # Clients
    # A version manager may download Node first.
    shim_s: float = 120
    version_file_bytes: int = MIB
    signing_key_bytes: int = 64 * KIB
    watch_poll_s: float = 0.1
    # A file that only grows must be quiet this long to start a run, and longer each time.
    watch_quiet_s: float = 1
    watch_tail_bytes: int = 128 * KIB

    # GitHub Actions
    # GitHub shows this many errors of a step.
    annotations: int = 10
    # It drops a summary of more than 1 MiB, and a character takes up to 6 bytes there.
    summary_characters: int = 100_000

    # Upkeep
    log_bytes: int = 8 * MIB
    # What AcceptToolchain or AcceptWorld stored is safe from eviction for this long.
    accepted_grace_s: float = 60
    # A collection goes below its budget to leave this much of the disk free.
    disk_reserve_bytes: int = 64 * MIB
    # After this many of Python's passes over young objects, a pass over all of them is due.
    young_passes: int = 100
    full_pass_quiet_s: float = 30
    upkeep_check_s: float = 5
    upkeep_pause_s: float = 60
    upkeep_age_s: int = 24 * 3600
    cache_age_s: int = 30 * 24 * 3600


LIMITS = Limits()
