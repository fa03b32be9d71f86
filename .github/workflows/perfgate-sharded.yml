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
        shard: [1, 2, 3, 4]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - uses: ./ # zizmor: ignore[self-repository] actionlint does not know $/ yet.
        with:
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}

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
