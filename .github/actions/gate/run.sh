#!/usr/bin/env bash
# Runs the gate on $CONFIG, and exits as it does. The output `reports` is set if it gave a verdict.
set -uo pipefail

reports=$(mktemp -d "$RUNNER_TEMP/crashline-reports.XXXXXX")
# What a checker printed must not be read as a command to the runner.
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$token"
crashline gate --config "$CONFIG" --traces "$reports/traces" --report "$reports/gate.json" \
    --html "$reports/gate.html" --junit "$reports/gate.xml" --sarif "$reports/gate.sarif" 2>&1
status=$?
echo "::$token::"
if [ -e "$reports/gate.json" ]; then
    echo "reports=$reports" >>"$GITHUB_OUTPUT"
fi
exit "$status"
