"""From a Job to its Report. A new rule is one function in one of these lists."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ..analysis.evidence import Evidence
from ..analysis.tasks import has_parameter_servers
from ..model.job import Job
from ..report import Attempt, Finding, Report
from . import (
    callbacks,
    cluster,
    code,
    datasets,
    divergence,
    exits,
    failures,
    gradients,
    history,
    notes,
    plots,
    restarts,
    speed,
    stalls,
    strategies,
    summaries,
    tasks,
    timeouts,
    weights,
)

Rule = Callable[[Evidence], Iterable[Finding]]
# These are also given the findings so far, so that they repeat nothing.
FollowUp = Callable[[Evidence, Sequence[Finding]], Iterable[Finding]]

# Each gives a cause and then its consequences. The first that finds one wins, because what the
# later ones would find follows from it.
CAUSES: tuple[Rule, ...] = (
    cluster.strategy_without_cluster,
    strategies.second_cluster,
    cluster.clusters_differ,
    cluster.rank_claimed_twice,
    cluster.workers_alone,
    cluster.devices_differ,
    cluster.proxy_in_the_way,
    strategies.strategy_unused,
    strategies.second_strategy,
    divergence.divergences,
    divergence.replicas_differ,
    failures.failure_before_any_stall,
    cluster.worker_never_joined,
    timeouts.timed_out,
    stalls.unanswered_wait,
    failures.any_failure,
)
# A job with parameter servers runs no collective, so these stand in for all the lists of findings.
SERVED_CAUSES: tuple[Rule, ...] = (tasks.task_died, tasks.coordinator_stalled)
# Harmless alone, but the first cause of some of the above. These go to the front of the chain.
DEEPER_CAUSES: tuple[FollowUp, ...] = (
    cluster.options_behind,
    restarts.restart_behind,
    weights.weights_behind,
    gradients.non_finite_behind,
    tasks.evaluator_behind,
)
# Problems of their own, listed after the chain.
INDEPENDENT: tuple[FollowUp, ...] = (
    failures.other_own_errors,
    restarts.restart_after,
    exits.hang_at_exit,
    weights.weights_before_a_mismatch,
    tasks.evaluator_failed,
)
# Worth fixing, but perhaps intended. They leave the verdict alone.
WARNINGS: tuple[FollowUp, ...] = (
    code.code_differs,
    speed.stragglers,
    gradients.same_data,
    datasets.unseeded_shuffle,
)
# Each adds what it knows to the first cause, whichever rule found that.
CONTEXT: tuple[Callable[[Evidence, Finding], Finding], ...] = (
    callbacks.with_callback_details,
    code.with_code_detail,
)


@dataclass(frozen=True)
class Diagnosis:
    chain: tuple[Finding, ...]  # the first cause, then its consequences
    independent: tuple[Finding, ...]
    warnings: tuple[Finding, ...]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.chain + self.independent


def diagnose(job: Job) -> Report:
    report, jobs = _diagnose_alone(job), job.attempts or (job,)
    earlier = history.reports_of(jobs[: job.number - 1], _diagnose_alone)
    later = history.reports_of(jobs[job.number :], _diagnose_alone)
    hidden = () if later else tuple(history.earlier_attempt(jobs, [*earlier, report]))
    return dataclasses.replace(
        report,
        warnings=hidden + report.warnings,
        attempts=history.listing(jobs, [*earlier, report, *later]),
        attempt=job.number,
    )


def list_attempts(jobs: Sequence[Job]) -> tuple[Attempt, ...]:
    return history.listing(jobs, history.reports_of(jobs, _diagnose_alone))


def _diagnose_alone(job: Job) -> Report:
    evidence = Evidence(job)
    diagnosis = apply_rules(evidence)
    findings = tuple(plots.with_plot(evidence, finding) for finding in diagnosis.findings)
    gaps = notes.gaps(evidence, has_findings=bool(findings))
    verdict, headline, summary = summaries.conclusion(evidence, findings, has_gaps=bool(gaps))
    if not findings and has_parameter_servers(job):
        summary = tasks.without_findings(evidence)
    return Report(
        verdict=verdict,
        headline=headline,
        summary=summary,
        findings=findings,
        notes=(*job.notes, *gaps, *notes.remarks(evidence, findings), *weights.notes(evidence)),
        ranks=summaries.of_ranks(evidence),
        warnings=tuple(plots.with_plot(evidence, warning) for warning in diagnosis.warnings),
        compared=summaries.compared(evidence),
    )


def apply_rules(evidence: Evidence) -> Diagnosis:
    def follow_up(rules: Sequence[FollowUp], known: Sequence[Finding]) -> tuple[Finding, ...]:
        return tuple(finding for rule in rules for finding in rule(evidence, known))

    def first_of(rules: Sequence[Rule]) -> tuple[Finding, ...]:
        return next(filter(None, (tuple(rule(evidence)) for rule in rules)), ())

    if has_parameter_servers(evidence.job):
        chain = first_of(SERVED_CAUSES)
        return Diagnosis(chain, tuple(tasks.evaluator_failed(evidence, chain)), ())
    chain = first_of(CAUSES)
    chain = follow_up(DEEPER_CAUSES, chain) + chain
    for add_to in CONTEXT if chain else ():
        chain = (add_to(evidence, chain[0]), *chain[1:])
    independent = follow_up(INDEPENDENT, chain)
    return Diagnosis(chain, independent, follow_up(WARNINGS, chain + independent))
