"""Every command of the `crashline` program, in the order of its help."""

from crashline.commands import fs, vm
from crashline.commands.conform import Conform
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

COMMANDS = (
    *(Run, Record, Replay, Repro, Show, Lint, Model, Conform, Gate, Merge, Doctor, Demo),
    *(Import, Pmemcheck, Pmreorder, InstallStandIns, Profile, Convert),
    *(fs.Mkfs, fs.Fsck, fs.Faults, fs.Exec, FsTest, FsConform, vm.Shell, vm.PullPlug),
)
