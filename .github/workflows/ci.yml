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
    timeout-minutes: 60
    container:
      image: rust:1.100-bookworm
      # Some tests fill a small disk that they mount in a namespace of their own.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v6
      - run: apt-get update && apt-get install -y python3-venv && rustup component add clippy rustfmt
      - run: .ci/run
