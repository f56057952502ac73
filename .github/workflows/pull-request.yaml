name: Pull request

on:
  pull_request:
  push:
    branches: [main]

concurrency:
  group: pull-request-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - run: ci/lint

  local:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - uses: ./.github/actions/nextest
      - run: .ci/run

  containers:
    name: ${{ matrix.profile }}
    strategy:
      fail-fast: false
      matrix:
        profile: [docker, kind]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - uses: ./.github/actions/nextest
      - if: matrix.profile == 'docker'
        run: sudo apt-get update -q && sudo apt-get install -q -y --no-install-recommends docker-registry
      - run: cargo nextest run --locked
        env:
          NEXTEST_PROFILE: ${{ matrix.profile }}
