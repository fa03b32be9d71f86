# Optional. Every night, this measures the commits that are new on the default branch, and uploads the page.
# Turn it on with the repository variable PERFGATE_HISTORY=true. In your own repository, install perfgate from its own.
name: history

on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

jobs:
  history:
    if: vars.PERFGATE_HISTORY == 'true'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      # A cache entry never changes, so each run restores the newest and saves one of its own.
      - uses: actions/cache/restore@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
        with:
          path: ${{ runner.temp }}/perfgate-history
          key: perfgate-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: perfgate-history-
      - name: Measure
        timeout-minutes: 300 # Short of the job's limit, so that what was measured is still saved.
        env:
          GITHUB_TOKEN: ${{ github.token }} # For Git LFS files.
          START: ${{ vars.PERFGATE_HISTORY_START }}
        run: |
          python -m pip install --quiet ".[onnx]"
          start="${START:-$(git rev-list --first-parent --max-count=200 HEAD | tail -n 1)}"
          perfgate history "$start..HEAD" --keep "$RUNNER_TEMP/perfgate-history" \
            --html history.html --json history.json --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
        if: always()
        with:
          path: ${{ runner.temp }}/perfgate-history
          key: perfgate-history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: always()
        with:
          name: perfgate-history
          path: history.*
