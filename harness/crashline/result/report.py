"""The JSON report that every judging command writes. Fields are only ever added."""

import json
from enum import Enum
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from crashline.result.profiles import Profile
from crashline.settings import Level
from crashline.util.scratch import atomic_output

KERNEL_OBJECT = "vmlinux"


class Frame(BaseModel):
    """One call on a stack. Without debug information it has no file and no line."""

    model_config = ConfigDict(frozen=True)

    function: str
    object: str
    file: str | None = None
    line: int | None = None

    @property
    def is_of_kernel(self) -> bool:
        return self.object == KERNEL_OBJECT or self.object.endswith(".ko")


class Step(BaseModel):
    """One line of a finding's story. The stack is the user's part, innermost call first."""

    role: Literal["lost", "survived", "crash", "here", "earlier", "death", "waits"]
    text: str
    stack: list[Frame]
    in_recovery: bool = False
    event: int | None = None
    offset: int | None = None
    size: int | None = None
    field: str | None = None
    """What --layout calls that place."""

    @property
    def full_text(self) -> str:
        return f"{self.field}, {self.text}" if self.field else self.text


class Event(BaseModel):
    """One row of a timeline: an event of the trace, or `count` like ones in a row."""

    index: int
    kind: Literal["store", "flush", "fence", "sync", "marker"]
    name: str
    thread: int
    offset: int | None = None
    size: int | None = None
    field: str | None = None
    fate: Literal["lost", "torn", "survived", "persisted"] | None = None
    frame: Frame | None = None
    count: int = 1
    omitted_before: int = 0


class Timeline(BaseModel):
    """What happened to some cache lines. Events from the index `crash` on never took place."""

    lines: list[int]
    fields: list[str] | None = None
    """What --layout calls each line."""
    events: list[Event]
    crash: int
    titles: list[str] | None = None
    """In a trace that follows files: what each of `lines` stands for."""
    omitted_lines: int = 0


class ModelStep(BaseModel):
    action: str
    actor: str | None = None
    changes: list[str]


class Behaviour(BaseModel):
    """A counterexample from TLC. `ending` says how it goes on, and what is not shown."""

    steps: list[ModelStep]
    ending: list[str] = []


Role = Literal["lost", "pending", "survived", "durable", "here"]


class Culprit(BaseModel):
    """The store at fault in a finding, or the call. It tells apart findings of one fingerprint."""

    model_config = ConfigDict(frozen=True)

    role: Role
    """`lost` is overtaken by a later store, and `pending` is only not durable yet. `survived`
    breaks recovery in program order, and `durable` is merely the last before the failure."""
    callers: tuple[str, ...]
    """Innermost first, each as `function@file`."""
    lines: tuple[int, ...] = ()
    """One for each caller. There are none if the store itself has no source line."""
    offset: int | None = None


class Finding(BaseModel):
    id: str
    fingerprint: str
    kind: str
    summary: str
    sources: list[str]
    steps: list[Step] | None = None
    outcome: str | None = None
    program: str | None = None
    """Whose outcome it is, if not the oracle's: such as `server` or `--then`."""
    output: str | None = None
    diff: str | None = None
    failing_states: int | None = None
    repro: str | None = None
    count: int | None = None
    reason: str | None = None
    workload: str | None = None
    timeline: Timeline | None = None
    counterexample: Behaviour | None = None
    trace: str | None = None
    exit_status: int | None = None
    needs_no_crash: bool | None = None
    """The oracle also fails on the final image, with nothing lost."""
    invariant: str | None = None
    """The one of a specification that a recorded run breaks."""
    also_ordered: bool | None = None
    """Under --fs-model posix: whether a search under ordered finds it too."""
    culprit: Culprit | None = None
    variants: "list[Finding] | None" = None
    """A finding for each other store at fault, and for each other chain of calls to one."""


class ModelResult(BaseModel):
    name: str
    expected: Literal["holds", "violated"]
    outcome: Literal["holds", "violated"]
    distinct_states: int
    counterexample: Behaviour | None = None


class Failure(BaseModel):
    """Findings, with what `merge` needs to tell whether another part found the same bug."""

    keys: list[str] = []
    """Failures that share a key are one bug."""
    rank: list[int] = []
    """When several parts find one bug, the findings with the lowest rank are reported."""
    continues: bool = False
    """The image was bad already, so this may be the aftermath of an earlier shard's failure."""
    findings: list[Finding]


class Checksum(BaseModel):
    """A checksum that was trusted to reject the torn contents that were not tried."""

    sources: list[str]
    """The lines that store what it covers."""
    ranges: int
    offset: int
    """This and `bytes` are of the words in flight in the first range."""
    bytes: int


class Evidence(BaseModel):
    """What shows that a search without findings has really tested something."""

    changed_pools: list[str] = []
    """Those in which a store changed a byte."""
    read_pools: list[str] = []
    """Those that some run of the oracle opened, or looked for if they come or go."""
    saw_change: bool = False
    """Whether some run read a changed byte, or looked for a pool that comes or goes."""
    unended_operations: list[str] = []
    distinct_outputs: int | None = None
    """How many different outputs --observe gave. It is 0 if the only one was empty."""
    formatted: bool = True
    """False if the workload created a pool that was never seen to recover."""
    formatting_may_include_use: bool = False
    """Whether the workload may have used a new pool before that first recovered."""
    undecided_states: int = 0
    """States whose output could be called neither right nor wrong."""
    deaths: int | None = None
    """How many processes were killed, if any were to be."""


class Shard(BaseModel):
    number: int
    count: int
    work: str
    """A digest of the whole run's input, options and programs."""
    exhaustive: bool
    """Whether this shard's own share was searched exhaustively."""
    explained: list[Failure]
    evidence: Evidence | None = None


class Subject(str, Enum):
    """What a report is about."""

    TRACE = "trace"
    DEATHS = "deaths"
    CAMPAIGN = "campaign"
    PROCESS_CAMPAIGN = "process-campaign"
    CONFORMANCE = "conformance"
    TRACE_CONFORMANCE = "trace-conformance"
    LINT = "lint"
    MODELS = "models"
    GATE = "gate"
    VOLUME = "volume"
    PULLED_PLUG = "pulled-plug"
    PROFILE = "profile"


Stop = Literal["time-limit", "hangs"]


class Check(BaseModel):
    """One of a gate's checks. `problems` says why it has not `passed`."""

    name: str
    kind: str
    expected: str
    passed: bool
    problems: list[str] = []
    report: "Report"


class Report(BaseModel):
    model_config = ConfigDict(populate_by_name=True)

    schema_version: int = Field(default=1, serialization_alias="schema", validation_alias="schema")
    verdict: Literal["pass", "fail"]
    subject: Subject | None = None
    exhaustive: bool | None = None
    level: Level | None = None
    level_wanted: Level | None = None
    checksums: list[Checksum] | None = None
    stopped_by: Stop | None = None
    crash_points: int | None = None
    bounded_crash_points: int | None = None
    recovery_crash_points: int | None = None
    states_checked: int | None = None
    states_covered: str | None = None
    states_total: str | None = None
    search: str | None = None
    domain: str | None = None
    tear: str | None = None
    fs_model: str | None = None
    depth: int | None = None
    seed: int | None = None
    threads: int | None = None
    processes: int | None = None
    deaths: int | None = None
    death_points: int | None = None
    switches: int | None = None
    schedules: int | None = None
    schedule_seed: int | None = None
    operations: int | None = None
    seconds: float
    search_seconds: float | None = None
    oracle_seconds: float | None = None
    runner: str | None = None
    recorded_on: str | None = None
    checked_on: str | None = None
    avx512_objects: list[str] | None = None
    """Those whose AVX-512 code the recording's processor has, but Valgrind hid."""
    trace: str | None = None
    findings: list[Finding] = []
    warnings: list[str] | None = None
    models: list[ModelResult] | None = None
    stores: int | None = None
    excused_bytes: int | None = None
    advice: list[Finding] | None = None
    suppressed: list[Finding] | None = None
    workloads: int | None = None
    bounded_workloads: list[str] | None = None
    failing_workloads: int | None = None
    left_out_workloads: list[str] | None = None
    unexplained_states: int | None = None
    formatting_states: int | None = None
    rejected_tamperings: int | None = None
    shard: Shard | None = None
    coverage: dict[str, int] | None = None
    checks: list[Check] | None = None
    profiles: list[Profile] | None = None

    def write(self, path: Path) -> None:
        """Writes the report atomically, leaving out the fields that do not apply."""
        fields = self.model_dump(by_alias=True, exclude_none=True)
        with atomic_output(path) as partial:
            partial.write_text(json.dumps(fields, indent=2) + "\n")


Check.model_rebuild()
