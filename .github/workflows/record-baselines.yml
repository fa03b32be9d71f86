# Optional. After an approved change is merged, this records timings on the CI machine and proposes them.
# Turn it on with the repository variable PERFGATE_RECORD=true, and allow Actions to open pull requests.
# GitHub does not start the checks of a pull request that the job's own token opens until someone approves them.
# To have them start by themselves, store a GitHub App's or a user's token as the secret PERFGATE_TOKEN.
name: record baselines

on:
  workflow_dispatch:
  push:
    branches: [main]
    paths: ["baselines/**"]

permissions: {}

jobs:
  record:
    if: vars.PERFGATE_RECORD == 'true'
    runs-on: ubuntu-latest
    permissions:
      contents: write # To push the branch.
      pull-requests: write # To propose it.
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
          fetch-depth: 2
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - name: Record
        env:
          GITHUB_TOKEN: ${{ github.token }} # For Git LFS files.
        run: |
          # Merging a recording changes no approval, so it does not start another.
          if [[ "$GITHUB_EVENT_NAME" != push || -n "$(git diff -G'"(reason|recipe)"' HEAD^ HEAD -- baselines)" ]]; then
            python -m pip install --quiet ".[onnx]"
            perfgate update
          fi
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ secrets.PERFGATE_TOKEN || github.token }} # zizmor: ignore[secrets-outside-env] It is optional.
        run: |
          git add baselines
          if git diff --cached --quiet; then exit 0; fi
          git switch --create "perfgate/record-$GITHUB_RUN_ID"
          git -c user.name="github-actions[bot]" -c user.email="41898282+github-actions[bot]@users.noreply.github.com" \
            commit --message "Record baselines on the CI machine"
          gh auth setup-git
          git push --no-verify --set-upstream origin HEAD # Git LFS's hook would upload the models again.
          gh pr create --base "$GITHUB_REF_NAME" --title "Record baselines on the CI machine" \
            --body "Timings of $GITHUB_SHA. No approval changes. If the checks have not started, approve their run."
