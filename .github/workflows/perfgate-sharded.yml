# The gate spread over four jobs. To use it, copy it, point `uses: ./` at perfgate's repository,
# take the triggers of perfgate.yml, and make the "verdict" job the required check.
name: perfgate, sharded

on:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  shard:
    strategy:
      fail-fast: false
      matrix:
        shard: [1/4, 2/4, 3/4, 4/4]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - uses: ./ # zizmor: ignore[self-repository] actionlint does not know $/ yet.
        id: gate
        with:
          shard: ${{ matrix.shard }}
      # The action uploads its reports only on GitHub's own servers. Use the version that your server has.
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: always()
        with:
          name: ${{ steps.gate.outputs.artifact }}
          path: ${{ steps.gate.outputs.reports }}
          overwrite: true

  verdict:
    needs: shard
    if: always() # GitHub counts a skipped job as a success.
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write # Only for the comment.
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: perfgate-shard-*
          path: shards
      - uses: ./ # zizmor: ignore[self-repository] actionlint does not know $/ yet.
        with:
          results: shards
          extras: ""
