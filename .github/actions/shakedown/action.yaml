name: Shakedown
description: Puts this commit's binary on PATH. The first job builds it, and later ones take it from the cache.
runs:
  using: composite
  steps:
    - id: cache
      uses: actions/cache@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: target/bin
        key: shakedown-${{ runner.os }}-${{ runner.arch }}-${{ github.sha }}
    - if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: cargo build --release --locked --package shakedown && install -D -t target/bin target/release/shakedown
    - shell: bash
      run: echo "$PWD/target/bin" >>"$GITHUB_PATH"
