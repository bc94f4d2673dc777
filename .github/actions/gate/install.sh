#!/usr/bin/env bash
# Installs the crashline that this action came with, and puts it on the PATH of later steps.
set -euo pipefail

source=$(cd "$(dirname "$0")/../../.." && pwd)
"$source/ci/setup.sh"
python3 -m venv "$RUNNER_TEMP/crashline"
"$RUNNER_TEMP/crashline/bin/pip" install --quiet "$source"
# The environment's own Python must not hide the project's.
mkdir -p "$RUNNER_TEMP/crashline-bin"
ln -sf "$RUNNER_TEMP/crashline/bin/crashline" "$RUNNER_TEMP/crashline-bin/"
echo "$RUNNER_TEMP/crashline-bin" >>"$GITHUB_PATH"
