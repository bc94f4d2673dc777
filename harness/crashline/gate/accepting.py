"""--update-baseline: writes what the checks found and covered into the baseline."""

from collections.abc import Sequence

from crashline.gate.baseline import Baseline, update_baseline
from crashline.gate.config import Config, Expect
from crashline.gate.judging import Judgement
from crashline.gate.matching import entry_for
from crashline.result.variants import identity
from crashline.settings import Accepted


def _tables(config: Config, baseline: Baseline, judgements: Sequence[Judgement]) -> Baseline:
    """A check that did not run keeps its rows."""
    others = {check.name for check in config.checks} - {each.check.name for each in judgements}
    tables = Baseline(
        exhaustive={name: but for name, but in baseline.exhaustive.items() if name in others},
        failing_workloads={k: n for k, n in baseline.failing_workloads.items() if k in others},
        levels={name: level for name, level in baseline.levels.items() if name in others},
    )
    for each in judgements:
        if each.check.expect is Expect.PASS and each.report.failing_workloads:
            tables.failing_workloads[each.check.name] = each.report.failing_workloads
        if each.exhaustive_but is not None:
            tables.exhaustive[each.check.name] = each.exhaustive_but
        elif each.level_to_hold:
            tables.levels[each.check.name] = each.level_to_hold
    return tables


def accept(
    config: Config,
    baseline: Baseline,
    judgements: Sequence[Judgement],
    stale: Sequence[Accepted],
    reason: str,
) -> None:
    """Afterwards each variant has an entry of its own, which says where it is now."""
    index_of = {id(entry): index for index, entry in enumerate(baseline.accepted)}
    edits: dict[int, Accepted | None] = {index_of[id(entry)]: None for entry in stale}
    new = _tables(config, baseline, judgements)
    for judgement in judgements:
        written = set()
        for each in judgement.matches:
            if each.variant.culprit and identity(each.variant) in written:
                continue
            written.add(identity(each.variant))
            old = each.entry
            entry = entry_for(judgement.check.name, each.variant, old.reason if old else reason)
            if old and old.fingerprint == entry.fingerprint and index_of[id(old)] not in edits:
                edits[index_of[id(old)]] = entry
            else:
                new.accepted.append(entry)
    update_baseline(config.baseline, baseline, edits, new)
