"""A finding names one store at fault. Its variants name the others, each through its callers."""

from collections.abc import Hashable, Iterable

from crashline.result.report import Finding


def variants_of(findings: Iterable[Finding]) -> list[Finding]:
    """Each finding, followed by its variants."""
    return [each for finding in findings for each in (finding, *(finding.variants or []))]


def identity(variant: Finding) -> Hashable:
    """Equal for the same fault in another trace of the same build."""
    culprit = variant.culprit
    if culprit is None:
        return variant.fingerprint
    is_lost = culprit.role in ("lost", "pending")
    return variant.kind, is_lost, culprit.callers, culprit.lines or culprit.offset


def joined(variants: Iterable[Finding]) -> Finding:
    """The first, with each distinct other one as a variant."""
    distinct: dict[Hashable, Finding] = {}
    for variant in variants:
        kept = distinct.setdefault(identity(variant), variant.model_copy(update={"variants": None}))
        kept.needs_no_crash = kept.needs_no_crash or variant.needs_no_crash
    first, *others = distinct.values()
    first.variants = others or None
    return first
