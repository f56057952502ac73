name: Nightly

on:
  schedule:
    - cron: "17 4 * * *"
  workflow_dispatch:

concurrency:
  group: nightly
  cancel-in-progress: false

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    outputs:
      cells: ${{ steps.plan.outputs.cells }}
      hosted: ${{ steps.plan.outputs.hosted }}
      eks: ${{ steps.plan.outputs.eks }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - uses: ./.github/actions/shakedown
      - id: plan
        run: ci/nightly plan
        env:
          RESERVATION: ${{ vars.NIGHTLY_RESERVATION }}

  hosted:
    name: ${{ matrix.id }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.hosted) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    env:
      CONFIG: ${{ matrix.config }}
      DEPLOYER: ${{ matrix.deployer }}
      CLUSTER: ${{ matrix.cluster }}
      ENVIRONMENT: ${{ matrix.environment }}
      RUN_ID: ${{ github.run_id }}-${{ strategy.job-index }}
      FITS: 285m
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
        timeout-minutes: 3
      - uses: ./.github/actions/shakedown
        timeout-minutes: 25
      - run: ci/uat check
        timeout-minutes: 20
      - name: Run
        run: exec ci/uat run
        env:
          SHAKEDOWN_PARITY_KEY: ${{ secrets.SHAKEDOWN_PARITY_KEY }}
        timeout-minutes: 290
      - name: Upload the run folder
        if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: run-${{ matrix.id }}
          path: run
          overwrite: true
          retention-days: 30
        timeout-minutes: 5

  eks:
    name: ${{ matrix.id }}
    needs: plan
    if: needs.plan.outputs.eks != ''
    strategy:
      fail-fast: false
      # They share a reservation, and GitHub lets only one run wait for a concurrency group.
      max-parallel: 1
      matrix: ${{ fromJSON(needs.plan.outputs.eks) }}
    permissions:
      contents: read
      id-token: write
    uses: ./.github/workflows/uat.yaml
    with:
      config: ${{ matrix.config }}
      deployer: ${{ matrix.deployer }}
      cluster: eks
      environment: ${{ matrix.environment }}
      reservation: ${{ vars.NIGHTLY_RESERVATION }}
      index: ${{ strategy.job-index }}
    secrets:
      SHAKEDOWN_PARITY_KEY: ${{ secrets.SHAKEDOWN_PARITY_KEY }}

  merge:
    needs: [plan, hosted, eks]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - uses: ./.github/actions/shakedown
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with: {pattern: run-*, path: runs}
      - name: Merge the reports, and check parity across cells
        run: ci/nightly merge
        env:
          CELLS: ${{ needs.plan.outputs.cells }}
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with: {name: nightly, path: merged, overwrite: true}
