name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      # Tests make private mounts, which Ubuntu denies to ordinary users by default.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test
