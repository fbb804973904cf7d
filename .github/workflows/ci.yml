name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        target: [lint, guards, mutants, cross, test]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # A test builds the first release.
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - if: matrix.target == 'test'
        run: sudo apt-get update && sudo apt-get install --yes libcurator-recipes-java libzookeeper-java libslf4j-java
      - run: make ${{ matrix.target }} RACE=1
