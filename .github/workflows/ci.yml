name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    container: debian:12 # the formatter's and the analyser's verdicts depend on their release
    timeout-minutes: 45
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: bash .ci/run
      - uses: actions/upload-artifact@v4
        with:
          name: windows
          path: |
            build/windows/npu-pack.exe
            build/windows/npu-pack-*.zip
            build/windows/tests/**/*.exe

  windows: # what was cross-built above, on Windows itself
    needs: ci
    runs-on: windows-latest
    timeout-minutes: 15
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: windows
          path: built
      - run: for test in built/tests/*.exe built/tests/*/*.exe; do "$test" || [ $? = 77 ]; done
      - run: scripts/demo.sh "$PWD/built/npu-pack.exe" demo
      - run: built/npu-pack.exe import demo/sample.gguf -o demo/sample --stream t2s2 --force
