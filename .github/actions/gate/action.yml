name: crashline gate
description: Installs crashline, runs the checks of crashline.toml, and publishes the reports.

inputs:
  config:
    description: The file of checks.
    default: crashline.toml
  annotate:
    description: Whether to annotate the lines at fault. This needs the permission security-events write.
    default: "true"
  artifact:
    description: The name of the artifact that holds the reports and traces.
    default: crashline

runs:
  using: composite
  steps:
    - name: Install crashline
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/install.sh"

    - name: Run the gate
      id: gate
      shell: bash
      env:
        CONFIG: ${{ inputs.config }}
      run: bash "$GITHUB_ACTION_PATH/run.sh"

    - uses: actions/upload-artifact@v6
      if: ${{ !cancelled() && steps.gate.outputs.reports }}
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.gate.outputs.reports }}

    # The verdict is the gate's alone. GitHub refuses the upload where code scanning is off, and
    # from a push with a read-only token, such as Dependabot's.
    - uses: github/codeql-action/upload-sarif@v4
      continue-on-error: true
      if: ${{ !cancelled() && steps.gate.outputs.reports && inputs.annotate == 'true' }}
      with:
        sarif_file: ${{ steps.gate.outputs.reports }}/gate.sarif
        category: ${{ inputs.artifact }}
