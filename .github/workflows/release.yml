name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  archive:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # Its C library is older than the runner's, so the binary runs on more systems.
    container: rust:1.95-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: deploy/release.sh
      - name: Run the archive's binary outside the checkout
        run: |
          tar --extract --file dist/*.tar.gz --directory "$RUNNER_TEMP" --strip-components 1
          cd "$RUNNER_TEMP"
          test "$(./tokenstorm --version)" = "tokenstorm ${GITHUB_REF_NAME#v}"
          ./tokenstorm demo
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/*.tar.gz*

  publish:
    needs: [ci, archive]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
