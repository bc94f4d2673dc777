"""The manual's commands for starting a cluster, as typed, in a network with only loopback."""

import os
import re
import subprocess
from pathlib import Path

from support import tracefile
from support.harness import CRASHLINE, ROOT

LOCAL, CERTIFICATE, SEVERAL = re.findall(
    r"```sh\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.DOTALL
)[:3]


def run_in_own_network(script):
    """Returns the addresses that are listened on after the script. Its processes end with it."""
    tracefile.write(Path("log.trace"), bytes(64), [tracefile.store(0, 1)])
    Path("log").write_text('#!/bin/sh\nread line <"$2" || :\n')
    Path("log").chmod(0o700)
    subprocess.run(
        [
            *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
            *("sh", "-ec", f"ip link set lo up\n{script}\nss -Hltn >listening"),
        ],
        env=os.environ | {"PATH": f"{Path(CRASHLINE).parent}:{os.environ['PATH']}:/usr/sbin"},
        check=True,
    )
    lines = Path("listening").read_text().splitlines()
    return {line.split()[3].rpartition(":")[0] for line in lines}


def test_the_local_recipe_listens_on_loopback_alone(here):
    assert run_in_own_network(LOCAL) == {"127.0.0.1"}


def test_the_recipe_for_several_machines_needs_the_clusters_certificate(here):
    no_certificate = """
import socket, ssl, sys
context = ssl.create_default_context(cafile="cluster.pem")
context.check_hostname = False
try:
    context.wrap_socket(socket.create_connection(("127.0.0.1", 8786))).recv(1)
except OSError as error:
    print(error)
"""
    Path("no_certificate.py").write_text(no_certificate)
    script = (
        f"HEAD=127.0.0.1 SELF=127.0.0.1\n{CERTIFICATE}{SEVERAL}python no_certificate.py >answer"
    )
    assert run_in_own_network(script) == {"127.0.0.1"}
    assert "certificate required" in Path("answer").read_text()
    assert Path("cluster.pem").stat().st_mode & 0o077 == 0
