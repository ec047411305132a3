# A version tag builds the wheels and plain binaries, and attaches them to a draft GitHub release.
# A manual run only builds them.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUST_VERSION: "1.100"
  # Builds liblzma in, so that nothing links to the build machine's copy.
  LZMA_API_STATIC: "1"

jobs:
  cpu:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu}
          - {runner: macos-15, target: aarch64-apple-darwin}
          - {runner: macos-15-intel, target: x86_64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      ARCHIVE: torna-${{ matrix.target }}.tar.gz
    steps:
      - uses: actions/checkout@v6
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: ${{ env.RUST_VERSION }}
          manylinux: "2_28"
          docker-options: -e LZMA_API_STATIC
          args: --release --out dist
      - name: Archive the wheel's binary
        run: |
          unzip -j dist/*.whl '*.data/scripts/torna' -d binary
          tar -czf "dist/$ARCHIVE" LICENSE -C binary torna
          binary/torna --version
      - name: Run the quickstart from the wheel
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install dist/*.whl
          export PATH="$RUNNER_TEMP/venv/bin:$PATH"
          cd "$(mktemp -d)"
          torna init
          torna run experiment.yaml
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.target }}
          path: dist

  cuda:
    runs-on: ubuntu-22.04
    timeout-minutes: 120
    env:
      # The CUDA version to build for, so that the runner needs no toolkit.
      CUDARC_CUDA_VERSION: "13000"
    steps:
      - uses: actions/checkout@v6
      - name: Give the wheel a name of its own
        run: sed -i 's/^name = "torna"$/name = "torna-cuda"/' pyproject.toml
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: ${{ env.RUST_VERSION }}
          manylinux: auto
          container: "off"
          args: --release --features cuda --out dist
      - name: Check that the binary starts without a GPU
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install dist/torna_cuda-*.whl
          "$RUNNER_TEMP/venv/bin/torna" --version
      - uses: actions/upload-artifact@v6
        with:
          name: cuda
          path: dist

  release:
    if: github.ref_type == 'tag'
    needs: [cpu, cuda]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
