name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      TRAINER_CUDA: conda  # So that nvcc and the simulator run too.
    steps:
      - uses: actions/checkout@v4
      - name: Make room for the toolkit
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/trainer/disk
            ~/.cache/trainer/tidy
          key: build-${{ hashFiles('environment.yml', 'tools/environments/*') }}-${{ github.sha }}
          restore-keys: build-${{ hashFiles('environment.yml', 'tools/environments/*') }}-
      - run: .ci/run
