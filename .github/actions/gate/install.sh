#!/usr/bin/env bash
# Installs the crashline that this action came with, and puts it on the PATH of later steps.
set -euo pipefail

source=$(cd "$(dirname "$0")/../../.." && pwd)
"$source/ci/setup.sh"
# Ubuntu 24.04 denies ordinary users the private mounts that lead a pool's path to a crash image.
# GitHub's machines last for one job; on any other, the setting is its owner's to change.
restriction=kernel.apparmor_restrict_unprivileged_userns
if [ "$(id -u)" -ne 0 ] && [ "$(sysctl --values "$restriction" 2>/dev/null)" = 1 ]; then
    if [ "${RUNNER_ENVIRONMENT:-}" = github-hosted ]; then
        sudo sysctl --quiet "$restriction=0"
    else
        echo "::notice::Checks that need user namespaces will be refused. Run: sudo sysctl $restriction=0"
    fi
fi
python3 -m venv "$RUNNER_TEMP/crashline"
"$RUNNER_TEMP/crashline/bin/pip" install --quiet "$source"
# The environment's own Python must not hide the project's.
mkdir -p "$RUNNER_TEMP/crashline-bin"
ln -sf "$RUNNER_TEMP/crashline/bin/crashline" "$RUNNER_TEMP/crashline-bin/"
echo "$RUNNER_TEMP/crashline-bin" >>"$GITHUB_PATH"
