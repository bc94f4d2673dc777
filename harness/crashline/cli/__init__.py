"""The `crashline` program: its commands, and how each way of ending becomes an exit status."""

import sys

from crashline.cli.parser import parser_for
from crashline.commands import fs, vm
from crashline.commands.demo import Demo
from crashline.commands.doctor import Doctor
from crashline.commands.fs_conform import FsConform
from crashline.commands.fs_test import FsTest
from crashline.commands.import_log import Import
from crashline.commands.install_stand_ins import InstallStandIns
from crashline.commands.lint import Lint
from crashline.commands.merge import Merge
from crashline.commands.model import Model
from crashline.commands.pmemcheck import Pmemcheck
from crashline.commands.pmreorder import Pmreorder
from crashline.commands.profile import Profile
from crashline.commands.record import Record
from crashline.commands.replay import Replay
from crashline.commands.report import Convert
from crashline.commands.repro import Repro
from crashline.commands.run import Run
from crashline.commands.show import Show
from crashline.gate.command import Gate
from crashline.util.errors import ExitStatus, as_crashline_error
from crashline.util.processes import exit_on_signals
from crashline.util.terminal import note

COMMANDS = (
    *(Run, Record, Replay, Repro, Show, Lint, Model, Gate, Merge, Doctor, Demo),
    *(Import, Pmemcheck, Pmreorder, InstallStandIns, Profile, Convert),
    *(fs.Mkfs, fs.Fsck, fs.Faults, fs.Exec, FsTest, FsConform, vm.Shell, vm.PullPlug),
)


def main() -> None:
    exit_on_signals()
    try:
        parser_for(COMMANDS)(prog_name="crashline")
    except Exception as error:
        note(f"crashline: error: {as_crashline_error(error)}", style="red")
        sys.exit(ExitStatus.ERROR)
