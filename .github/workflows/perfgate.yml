# perfgate gates its own models, through its own action.
name: perfgate

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  perfgate:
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
      - uses: ./ # zizmor: ignore[self-repository] actionlint does not know $/ yet.
