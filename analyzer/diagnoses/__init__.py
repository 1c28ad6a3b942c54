"""From a Run to its Report. A new kind of finding is one function in one of these lists."""

import dataclasses
from collections.abc import Callable, Iterable

from tracediff.analyzer import wording
from tracediff.analyzer.diagnoses import coverage, divergence, failures, setup, stalls, summaries
from tracediff.analyzer.diagnoses.evidence import Evidence
from tracediff.analyzer.report import Finding, Report, Verdict
from tracediff.analyzer.run import Run

Diagnosis = Callable[[Evidence], Iterable[Finding]]

# The first that finds something names the cause. What later ones would find follows from it.
_DIAGNOSES: tuple[Diagnosis, ...] = (
    setup.strategy_without_cluster,
    setup.clusters_differ,
    setup.rank_claimed_twice,
    setup.workers_alone,
    setup.devices_differ,
    setup.proxy_in_the_way,
    divergence.divergences,
    divergence.replicas_differ,
    failures.failure_before_any_stall,
    setup.worker_never_joined,
    stalls.unanswered_wait,
    failures.any_failure,
)


def diagnose(run: Run) -> Report:
    evidence = Evidence(run)
    found = (list(diagnosis(evidence)) for diagnosis in _DIAGNOSES)
    findings = next(filter(None, found), [])
    if findings and findings[0].verdict == Verdict.STALLED:
        findings += [f for f in failures.any_failure(evidence) if f.kind in failures.ERROR_KINDS]
    if findings and findings[0].kind in setup.FOLLOW_FROM_OPTIONS:
        findings = [*setup.options_differ(evidence), *findings]
    gaps = coverage.gaps(evidence, has_findings=bool(findings))
    notes = (*run.notes, *gaps, *coverage.remarks(evidence, findings))
    report = Report(Verdict.AGREE, "", "", tuple(findings), notes, summaries.of_ranks(evidence))
    if findings:
        verdict, headline, summary = findings[0].verdict, findings[0].headline, findings[0].summary
    elif gaps:
        verdict, headline = Verdict.INCONCLUSIVE, "Can't tell: nothing wrong in what was seen"
        summary = summaries.of_agreement(evidence)
    else:
        verdict, summary = Verdict.AGREE, summaries.of_agreement(evidence)
        alone = len(run.traces) == 1
        headline = (
            "One process ran alone"
            if alone
            else wording.sentence(
                "both ranks agree"
                if len(run.traces) == 2
                else f"all {len(run.traces):,} ranks agree"
            )
        )
    return dataclasses.replace(report, verdict=verdict, headline=headline, summary=summary)
