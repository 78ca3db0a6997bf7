name: release

on:
  push:
    tags: ["v*"]
  # To try the builds without publishing them.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # The oldest images, so that the program runs with an older C library too.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: .ci/package dist
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$(target/release/cohort --version)" = "cohort ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Install the tools that the tests' own scripts use
        run: |
          brew install coreutils findutils gnu-sed grep util-linux flock
          opt=$(brew --prefix)/opt
          tools=$opt/util-linux/bin:$opt/flock/bin
          for name in coreutils findutils gnu-sed grep; do tools=$tools:$opt/$name/libexec/gnubin; done
          echo "TEST_TOOLS=$tools" >> "$GITHUB_ENV"
      - run: cargo test --locked --workspace --no-fail-fast
      - run: .ci/package dist
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: dist

  publish:
    needs: [build, macos]
    # The packages for Linux do not depend on how the tests fare on macOS.
    if: ${{ !cancelled() && github.ref_type == 'tag' && needs.build.result == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum -- cohort* > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes -- cohort* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
