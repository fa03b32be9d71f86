name: perfgate
description: Fails a pull request that makes a model or a library slower than its budget, and names the line that did it.

inputs:
  baseline:
    description: The branch to compare with. By default, the pull request's target or the default branch.
    default: ""
  config:
    description: The config file. By default, configs/perfgate.yaml or perfgate.yaml.
    default: ""
  shard:
    description: I/N, to run a share of the cases. A shard posts no comment; merge them with `results`.
    default: ""
  results:
    description: A folder that holds the shards' reports. They are merged, and nothing is measured.
    default: ""
  strict:
    description: Whether an inconclusive check fails the step.
    default: "false"
  explain:
    description: Whether to find the edits that cause each failure, by running subsets of the change. It takes up to 10 minutes more.
    default: "false"
  jobs:
    description: How many pairs of processes may run at once. By default, as many as the cores and the memory allow.
    default: ""
  args:
    description: More options for `perfgate check`, split as a shell would but never run by one.
    default: ""
  extras:
    description: Runtimes to install unless the job's Python has them already, from onnx, litert and openvino. No installed package is changed.
    default: onnx
  name:
    description: Names the artifact and the comment. Give each job of a matrix its own.
    default: perfgate
  comment:
    description: Whether to keep one comment on the pull request up to date.
    default: "true"
  token:
    description: For the comment, and for fetching commits, submodules and Git LFS files of a private repository.
    default: ${{ github.token }}
  working-directory:
    description: A folder within the repository to gate.
    default: "."

outputs:
  verdict:
    description: pass, accepted, inconclusive, fail or error.
    value: ${{ steps.gate.outputs.verdict }}
  failed:
    description: How many cases failed.
    value: ${{ steps.gate.outputs.failed }}
  base-commit:
    description: The commit that the change was compared with.
    value: ${{ steps.gate.outputs.base-commit }}
  reports:
    description: The folder that holds result.json, junit.xml, report.md and report.html.
    value: ${{ steps.gate.outputs.reports }}
  artifact:
    description: The name under which the reports are uploaded.
    value: ${{ steps.gate.outputs.artifact }}

runs:
  using: composite
  steps:
    - name: Install perfgate
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: | # zizmor: ignore[github-env] It adds only a folder that this action has made.
        cd "$(mktemp -d "$RUNNER_TEMP/perfgate-install.XXXXXX")" # A folder of the repository must not pass for a package.
        job="$(command -v python || command -v python3 || true)"
        for own in "$job" python3.14 python3.13 python3.12 python3.11 ""; do
          if "$own" -c "import sys; sys.exit(sys.version_info < (3, 11))" 2> /dev/null; then break; fi
        done
        if [[ -z "$own" ]]; then
          echo "::error::perfgate needs Python 3.11 or later on the PATH. Add an actions/setup-python step for it, before the one for your own Python."
          exit 2
        fi

        "$own" -I -c "import sys; sys.path[:0] = sys.argv[1:2]; from perfgate.github.install import main; main(*sys.argv[2:])" \
          "$GITHUB_ACTION_PATH" "$job" "$EXTRAS" >> "$GITHUB_PATH"

        # git before 2.38 reads this setting only from a file.
        if [[ "$(git -C "$GITHUB_WORKSPACE" -c safe.directory="$GITHUB_WORKSPACE" rev-parse 2>&1)" == *safe.directory* ]]; then
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
        fi

    - name: Check
      id: gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        BASELINE: ${{ inputs.baseline }}
        CONFIG: ${{ inputs.config }}
        SHARD: ${{ inputs.shard }}
        RESULTS: ${{ inputs.results }}
        STRICT: ${{ inputs.strict }}
        EXPLAIN: ${{ inputs.explain }}
        JOBS: ${{ inputs.jobs }}
        ARGS: ${{ inputs.args }}
        NAME: ${{ inputs.name }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        reports="$(mktemp -d "$RUNNER_TEMP/perfgate.XXXXXX")"
        artifact="$NAME${SHARD:+-shard-$SHARD}"
        printf 'reports=%s\nartifact=%s\n' "$reports" "${artifact//[^A-Za-z0-9._-]/-}" >> "$GITHUB_OUTPUT"
        if [[ -n "$RESULTS" ]]; then
          words=(report "$RESULTS")
        else
          words=(check ${BASELINE:+"--baseline=$BASELINE"} ${CONFIG:+"--config=$CONFIG"} ${SHARD:+"--shard=$SHARD"})
          "$(command -v python || command -v python3)" -I -c \
            "import os, shlex; print(end=''.join(w + chr(0) for w in shlex.split(os.environ['ARGS'])))" > "$reports/args"
          while IFS= read -r -d '' word; do words+=("$word"); done < "$reports/args"
          rm "$reports/args"
          if [[ -n "$JOBS" ]]; then words+=("--jobs=$JOBS"); fi
          if [[ "$EXPLAIN" == true ]]; then words+=(--explain); fi
        fi
        if [[ "$STRICT" == true ]]; then words+=(--strict); fi
        # The status waits for the last step, so that the reports go out first.
        status=0
        perfgate "${words[@]}" --github --json "$reports/result.json" --junit "$reports/junit.xml" \
          --markdown "$reports/report.md" --html "$reports/report.html" || status=$?
        echo "status=$status" >> "$GITHUB_OUTPUT"

    # This version of upload-artifact runs only on GitHub's own servers. The runner fetches a nested action at set-up,
    # whatever its `if` says, but what a local action uses only when that runs.
    - name: Prepare the upload
      if: github.server_url == 'https://github.com' || endsWith(github.server_url, '.ghe.com')
      continue-on-error: true
      shell: bash
      run: |
        mkdir -p "$GITHUB_WORKSPACE/.perfgate-upload"
        cp "$GITHUB_ACTION_PATH/perfgate/github/upload/action.yml" "$GITHUB_WORKSPACE/.perfgate-upload"

    - name: Upload the reports
      if: github.server_url == 'https://github.com' || endsWith(github.server_url, '.ghe.com')
      uses: ./.perfgate-upload # zizmor: ignore[self-repository] It lies in the workspace.
      continue-on-error: true
      with:
        name: ${{ steps.gate.outputs.artifact }}
        path: ${{ steps.gate.outputs.reports }}

    - name: Comment
      if: inputs.comment == 'true' && inputs.shard == ''
      continue-on-error: true
      shell: bash
      env:
        NAME: ${{ inputs.name }}
        REPORTS: ${{ steps.gate.outputs.reports }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: perfgate comment "--key=$NAME" "$REPORTS/result.json"

    - name: Verdict
      shell: bash
      env:
        STATUS: ${{ steps.gate.outputs.status }}
      run: |
        rm -rf "$GITHUB_WORKSPACE/.perfgate-upload"
        exit "${STATUS:-2}"
