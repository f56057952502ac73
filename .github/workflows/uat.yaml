name: UAT
run-name: "UAT: ${{ inputs.lifecycle }} ${{ inputs.accelerator }}-${{ inputs.intent }}, ${{ inputs.deployer }} on ${{ inputs.cluster }}"

on:
  workflow_dispatch:
    inputs:
      accelerator: {description: The first half of the config's name, type: string, default: h100}
      intent: {description: The second half of the config's name, type: string, default: training}
      deployer: {description: What installs the stack, type: choice, options: [helmfile, argocd, argocd-helm, flux]}
      cluster: {description: Where, type: choice, options: [eks, kind, local]}
      reservation: {description: "The capacity reservation (cr-...), if not the config's", type: string}
      lifecycle:
        description: "run: run and destroy. up: bring up and keep. down: take the kept cluster down"
        type: choice
        options: [run, up, down]
      environment: {description: One of the config's environments, type: string}
  # The nightly's EKS cells.
  workflow_call:
    inputs:
      config: {type: string, required: true}
      deployer: {type: string, required: true}
      cluster: {type: string, required: true}
      reservation: {type: string}
      lifecycle: {type: string, default: run}
      environment: {type: string}
      index: {type: number, required: true}
    secrets:
      SHAKEDOWN_PARITY_KEY: {required: false}

# One run for each reservation, from its first step to the end of its teardown.
concurrency:
  group: uat-${{ inputs.cluster == 'eks' && (inputs.reservation || 'eks') || github.run_id }}
  cancel-in-progress: false

permissions:
  contents: read

env:
  ACCELERATOR: ${{ inputs.accelerator }}
  INTENT: ${{ inputs.intent }}
  CONFIG: ${{ inputs.config }}
  DEPLOYER: ${{ inputs.deployer }}
  CLUSTER: ${{ inputs.cluster }}
  RESERVATION: ${{ inputs.reservation }}
  LIFECYCLE: ${{ inputs.lifecycle }}
  ENVIRONMENT: ${{ inputs.environment }}
  RUN_ID: ${{ github.run_id }}-e${{ inputs.index || 0 }}
  AWS_ROLE_ARN: ${{ vars.AWS_ROLE_ARN }}
  AWS_REGION: ${{ vars.AWS_REGION }}
  REGISTRY: ${{ vars.REGISTRY }}
  SHAKEDOWN_REFRESH: ${{ inputs.cluster == 'eks' && 'ci/aws-credentials' || '' }}
  # `check` refuses a config whose worst case is longer. The step named Run has more than this.
  FITS: 285m

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - uses: ./.github/actions/shakedown
      - name: Check the inputs, the config and the worst case
        run: ci/uat check

  run:
    needs: check
    runs-on: ubuntu-24.04
    # More than its steps' limits together, so that it never cuts teardown short.
    timeout-minutes: 360
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
        timeout-minutes: 3
      - uses: ./.github/actions/shakedown
        timeout-minutes: 25
      - if: inputs.cluster == 'eks'
        run: ci/install-eksctl
        timeout-minutes: 3
      - if: inputs.cluster == 'eks'
        uses: aws-actions/configure-aws-credentials@8df5847569e6427dd6c4fb1cf565c83acfa8afa7 # v6.0.0
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
        timeout-minutes: 2
      - name: Run
        id: run
        run: exec ci/uat run
        env:
          SHAKEDOWN_PARITY_KEY: ${{ secrets.SHAKEDOWN_PARITY_KEY }}
        timeout-minutes: 290
      - name: Upload the run folder
        if: always() && inputs.lifecycle != 'down'
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: run-${{ env.RUN_ID }}
          path: run
          overwrite: true
          retention-days: 30
        timeout-minutes: 5
      - name: Tear down what this runner has a record of
        if: always() && steps.run.outcome != 'success' && steps.run.outcome != 'skipped'
        run: exec ci/uat teardown
        timeout-minutes: 30

  # A cancelled job gets five minutes, and a lost runner none. This job is not cancelled, and finds the cluster by its tags.
  teardown:
    needs: [check, run]
    if: always() && inputs.cluster == 'eks' && needs.check.result == 'success' && needs.run.result != 'success'
    runs-on: ubuntu-24.04
    timeout-minutes: 110
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - uses: ./.github/actions/shakedown
      # Without it, the nodes are still deleted.
      - run: ci/install-eksctl
        continue-on-error: true
      - uses: aws-actions/configure-aws-credentials@8df5847569e6427dd6c4fb1cf565c83acfa8afa7 # v6.0.0
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      - run: ci/uat teardown
