"""From a Job to its Report. A new kind of finding is one function in one of these lists."""

import dataclasses
from collections.abc import Callable, Iterable

from .. import wording
from ..analysis.evidence import Evidence
from ..model.job import Job
from ..report import Finding, Report, Verdict
from . import cluster, divergence, failures, notes, stalls, summaries

Diagnosis = Callable[[Evidence], Iterable[Finding]]

# The first that finds something names the cause. What later ones would find follows from it.
_DIAGNOSES: tuple[Diagnosis, ...] = (
    cluster.strategy_without_cluster,
    cluster.clusters_differ,
    cluster.rank_claimed_twice,
    cluster.workers_alone,
    cluster.devices_differ,
    cluster.proxy_in_the_way,
    divergence.divergences,
    divergence.replicas_differ,
    failures.failure_before_any_stall,
    cluster.worker_never_joined,
    stalls.unanswered_wait,
    failures.any_failure,
)


def diagnose(job: Job) -> Report:
    evidence = Evidence(job)
    found = (list(diagnosis(evidence)) for diagnosis in _DIAGNOSES)
    findings = next(filter(None, found), [])
    if findings and findings[0].verdict == Verdict.STALLED:
        findings += [f for f in failures.any_failure(evidence) if f.kind in failures.ERROR_KINDS]
    if findings and findings[0].kind in cluster.FOLLOW_FROM_OPTIONS:
        findings = [*cluster.options_differ(evidence), *findings]
    gaps = notes.gaps(evidence, has_findings=bool(findings))
    remarks = (*job.notes, *gaps, *notes.remarks(evidence, findings))
    report = Report(Verdict.AGREE, "", "", tuple(findings), remarks, summaries.of_ranks(evidence))
    if findings:
        verdict, headline, summary = findings[0].verdict, findings[0].headline, findings[0].summary
    elif gaps:
        verdict, headline = Verdict.INCONCLUSIVE, "Can't tell: nothing wrong in what was seen"
        summary = summaries.of_agreement(evidence)
    else:
        verdict, summary = Verdict.AGREE, summaries.of_agreement(evidence)
        alone = len(job.traces) == 1
        headline = (
            "One process ran alone"
            if alone
            else wording.sentence(
                "both ranks agree"
                if len(job.traces) == 2
                else f"all {len(job.traces):,} ranks agree"
            )
        )
    return dataclasses.replace(report, verdict=verdict, headline=headline, summary=summary)
