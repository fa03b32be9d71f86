name: Upload perfgate's reports
description: A part of perfgate's action, which copies it into the workspace for one step.

inputs:
  name:
    description: The artifact's name.
  path:
    description: The folder of reports.

runs:
  using: composite
  steps:
    - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
      with:
        name: ${{ inputs.name }}
        path: ${{ inputs.path }}
        overwrite: true
