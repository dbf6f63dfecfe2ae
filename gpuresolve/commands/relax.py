"""`--relax` and `--write-relaxed`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from gpuresolve.commands.session import Session
from gpuresolve.host.interpreter import is_version
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import Plan
from gpuresolve.model.platform import marker_environment
from gpuresolve.model.request import Request
from gpuresolve.model.target import kinds_in
from gpuresolve.resolver import driver
from gpuresolve.resolver.pypi.backend import PypiBackend
from gpuresolve.resolver.pypi.relax import Relaxed, relax
from gpuresolve.resolver.refusal import Unsolvable
from gpuresolve.resolver.relaxing import describe, nearest_first, python_change
from gpuresolve.rules.pythons import PYTHONS
from gpuresolve.util.errors import Refusal
from gpuresolve.util.reporter import Reporter


def relaxed_answer(request: Request, session: Session) -> driver.Answer:
    if session.settings.backend == "conda":
        from gpuresolve.commands.conda_inputs import conda_backend
        from gpuresolve.resolver.conda.relax import RelaxingCondaBackend

        answer = conda_backend(request, session, RelaxingCondaBackend).answer()
    else:
        answer = _with_wheels(request, session)
    if answer.plan.runtime == CPU and kinds_in(request.targets) and request.runtime != CPU:
        raise Refusal("only CPU builds are on offer, and --relax does not give up the GPU; --cpu accepts them")
    return answer


def write_relaxed(plan: Plan, request: Request, session: Session) -> Plan:
    """Write the amended file if one is asked for, and return the plan with what there is to say about it."""
    destination = session.settings.write_relaxed
    if destination is None or session.settings.dry_run:
        return plan
    from gpuresolve.requirements.amending import amendable_file, write_amended

    in_files = [change for change in plan.relaxed if change.source != "target"]
    warnings = write_amended(amendable_file(request.inputs), destination, in_files)
    if len(in_files) < len(plan.relaxed):
        warnings.append(f"{destination} needs --python {plan.targets[0].python_minor}")
    return replace(plan, notes=(*plan.notes, f"wrote {destination}"), warnings=(*plan.warnings, *warnings))


def _with_wheels(request: Request, session: Session) -> driver.Answer:
    """Move pins, and then Python if that is not enough."""
    try:
        relaxed = relax(request, session.wheel_catalog)
    except Unsolvable as refusal:
        if not (refusal.is_about_python and (moved := next(_with_other_pythons(request, session), None))):
            raise
        relaxed = moved
    return relaxed.added_to(driver.solve(PypiBackend(relaxed.request, session.wheel_catalog)))


def _with_other_pythons(request: Request, session: Session) -> Iterator[Relaxed]:
    """An existing environment, or an interpreter that was named by its path, keeps its Python."""
    wanted = session.settings.python
    if request.prefix or (wanted and not is_version(wanted)):
        return
    quiet = session.reporting_to(Reporter())
    before = request.targets[0].python_minor
    pythons = (release.version for release in session.rules[PYTHONS].values())
    for python in nearest_first(pythons, Version(before.removesuffix("t"))):
        if str(python) == before:
            continue
        targets = tuple(replace(target, python=python, free_threaded=False) for target in request.targets)
        # Markers may select other lines for this Python.
        parsed = quiet.input_reader.read(request.inputs, marker_environment(targets[0]))
        with suppress(Refusal):
            relaxed = relax(replace(parsed.added_to(request), targets=targets), session.wheel_catalog)
            reason = f"no releases of these packages run on the target with Python {before}"
            change = python_change(before, python, reason)
            yield relaxed._replace(changes=(*relaxed.changes, change), notes=(*describe([change]), *relaxed.notes))
