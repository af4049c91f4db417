name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 40
    steps:
      - run: apt-get update && apt-get install -y git ca-certificates
      - uses: actions/checkout@v7
      - run: .ci/run
