name: nextest
description: Installs cargo-nextest, and restores what earlier runs built and fetched.
runs:
  using: composite
  steps:
    - uses: actions/cache@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: |
          ~/.cache/shakedown
          ~/.cargo/bin/cargo-nextest
          ~/.cargo/registry
          target
        key: tests-${{ github.job }}-${{ runner.arch }}-${{ hashFiles('Cargo.lock') }}
        restore-keys: tests-${{ github.job }}-${{ runner.arch }}-
    - shell: bash
      run: cargo nextest --version || cargo install --locked cargo-nextest
