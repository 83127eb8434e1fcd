name: The action, on the basic example

on:
  push:
    branches: [main]
  pull_request:
  merge_group:

permissions:
  contents: read

jobs:
  example:
    strategy:
      fail-fast: false
      matrix:
        shard: [1/2, 2/2]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./
        with:
          signing-key: ${{ secrets.CLOCHE_SIGNING_KEY }}
          shard: ${{ matrix.shard }}
          working-directory: docs/examples/basic
