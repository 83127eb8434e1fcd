name: Sandbox conformance

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  conformance:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - name: Install bubblewrap, and allow user namespaces
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: python -m pip install --editable '.[dev]'
      - run: cloche doctor
      - name: Try each check, in a sandbox and without one
        if: ${{ !cancelled() }}
        run: |
          CLOCHE_TEST_NODE=$(node --print process.execPath)
          export CLOCHE_TEST_NODE
          python -m pytest tests/sandbox/test_conformance.py tests/sandbox/test_abilities.py
