name: Sweep

on:
  schedule:
    - cron: "41 * * * *"
  workflow_dispatch:
    inputs:
      delete: {description: "Delete the expired clusters, and do not only list them", type: boolean, default: false}

concurrency:
  group: sweep
  cancel-in-progress: false

permissions:
  contents: read

jobs:
  sweep:
    if: vars.AWS_ROLE_ARN != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 110
    permissions:
      contents: read
      id-token: write
    env:
      AWS_ROLE_ARN: ${{ vars.AWS_ROLE_ARN }}
      SHAKEDOWN_REFRESH: ci/aws-credentials
      REGIONS: ${{ vars.SWEEP_REGIONS || vars.AWS_REGION }}
      DELETE: ${{ (github.event_name == 'schedule' || inputs.delete) && 'yes' || '' }}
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
      - run: shakedown cluster sweep --region="$REGIONS" ${DELETE:+--delete}
