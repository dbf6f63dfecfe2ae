"""Turns a command's inputs into a plan: reads the files and the host, and then runs a back end."""

from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from gpuresolve.commands.session import Session
from gpuresolve.commands.targets import TARGET_SETTINGS
from gpuresolve.host.local.absence import explain_absence
from gpuresolve.host.targets import choose_targets
from gpuresolve.model.plan import Plan
from gpuresolve.model.platform import marker_environment, platform_kind
from gpuresolve.model.request import Inputs, Request
from gpuresolve.model.target import Target
from gpuresolve.model.vendors import INSTALLED_RUNTIMES
from gpuresolve.resolver import driver
from gpuresolve.resolver.explanation import Explanation
from gpuresolve.resolver.unchecked import with_unchecked_warnings
from gpuresolve.resolver.upgrades import Upgrades
from gpuresolve.resolver.wording import PassedOver
from gpuresolve.util.errors import BadInput, Cause, Refusal
from gpuresolve.util.reporter import Reporter

if TYPE_CHECKING:
    from gpuresolve.host.environment import Environment
    from gpuresolve.resolver.refusal import Suggestion


def make_request(
    inputs: Inputs,
    session: Session,
    *,
    command: str,
    environment: "Environment | None" = None,
    for_lock: bool = False,
    targets: tuple[Target, ...] | None = None,
) -> tuple[Request, Session]:
    """The request, and the session under the options of its files and of pip's configuration.

    `command` is the subcommand with any words that must end a way out's command line, quoted for a shell.
    """
    if not inputs.arguments or inputs == Inputs(constraints=inputs.constraints, overrides=inputs.overrides):
        verb = command.split()[0].replace("container", "put in the image")
        raise BadInput(f"nothing to {verb}: name a package or stack such as torch-stack, or a file with -r")
    given, runtime = session.settings, session.settings.runtime
    if given.write_relaxed:
        from gpuresolve.requirements.amending import amendable_file

        amendable_file(inputs)
    if given.relax or given.write_relaxed:
        session = session.amended(relax=True, retarget=True)
    targets = targets or choose_targets(session.detector, python=environment.python if environment else None)
    request = Request(
        requirements=(),
        targets=targets,
        runtime=runtime,
        installed=environment.installed() if environment else (),
        prefix=environment.prefix if environment and environment.exists else None,
        explain_absence=partial(explain_absence, finder=session.library_finder()),
        for_lock=for_lock,
        command=command,
        inputs=inputs,
        settings=given,
        folder=Path.cwd(),
    )
    is_conda_input = any(file.suffix.lower() in (".yml", ".yaml") for file in inputs.files)
    if is_conda_input and given.backend == "pip":
        raise BadInput("an environment.yml needs the conda back end; leave out --backend pip")
    if given.backend == "conda" or (
        given.backend is None and (is_conda_input or (environment and environment.is_conda))
    ):
        return request, session.amended(backend="conda")

    if given.channel and given.channel != session.configured.channel:
        session.reporter.note("without --backend conda, packages are wheels, and --channel can supply only a Python")
    parsed = session.input_reader.read(inputs, marker_environment(targets[0]))
    if parsed.lock:
        raise BadInput(f"{parsed.lock} is a lock; install it with gpuresolve install --lock {parsed.lock}")
    session = session.amended(**parsed.settings)
    return parsed.added_to(request), session.with_pip_config(session.reporter)


def solve(request: Request, session: Session, *, ways_out: bool = True) -> Plan:
    """Return the plan for a request. If there is none, raise Refusal with ways out that were themselves solved."""
    session = session.sharing_work()
    with session.reporter.working("resolving"):
        plan = with_unchecked_warnings(_solve_with_backend(request, session, ways_out=ways_out).plan, session.settings)
        # Locked and relaxed versions would stay as they are on a newer platform too.
        may_gain = not (request.preferred or session.settings.relax)
        if ways_out and may_gain and any(isinstance(note, PassedOver) for note in plan.notes):
            plan = _with_upgrade_note(plan, request, session)
    if session.settings.write_relaxed:
        from gpuresolve.commands.relax import write_relaxed

        plan = write_relaxed(plan, request, session)
    pins = (f"{package.name}=={package.version}" for package in plan.packages if package.name in request.overrides)
    return replace(plan, overridden=tuple(pins), notes=request.notes + plan.notes)


def explain(name: str, request: Request, session: Session) -> Explanation:
    with session.reporter.working("resolving"):
        return driver.explain(name, _solve_with_backend(replace(request, require_hashes=False), session.sharing_work()))


def _solve_with_backend(request: Request, session: Session, *, ways_out: bool = True) -> driver.Answer:
    try:
        _check_one_platform(request.targets)
        request = Upgrades(session.settings, session.rules).applied_to(request)
        if session.settings.relax:
            from gpuresolve.commands.relax import relaxed_answer

            return relaxed_answer(request, session)
        # Each back end is slow to import, so only the one in use is loaded.
        if session.settings.backend == "conda":
            from gpuresolve.commands.conda_inputs import conda_backend

            return conda_backend(request, session).answer()
        from gpuresolve.resolver.pypi.backend import PypiBackend

        return driver.solve(PypiBackend(request, session.wheel_catalog))
    except Refusal as refusal:
        if ways_out:
            _add_ways_out(refusal, request, session)
        raise


def _check_one_platform(targets: tuple[Target, ...]) -> None:
    kinds = dict.fromkeys(map(platform_kind, targets))
    if len(kinds) > 1:
        advice = Cause("several-platforms", "`gpuresolve lock` writes one lock with an environment for each.")
        raise Refusal(f"one environment cannot serve both {' and '.join(list(kinds)[:2])}", [advice])


def _add_ways_out(refusal: Refusal, request: Request, session: Session) -> None:
    from gpuresolve.resolver.ways_out import find_ways_out

    if refusal.ways_out:
        return
    attempts = count(1)

    def attempt(suggestion: "Suggestion") -> Plan:
        session.reporter.activity(f"trying way out {next(attempts)}")
        return _plan_suggestion(suggestion, request, session)

    with session.reporter.working("no solution; looking for what would work"):
        given = request.settings or session.settings
        refusal.ways_out = tuple(find_ways_out(refusal, request, given, session.configured, session.rules, attempt))


def _with_upgrade_note(plan: Plan, request: Request, session: Session) -> Plan:
    from gpuresolve.resolver.refusal import Suggestion
    from gpuresolve.resolver.upgrade_note import with_upgrade_note

    def solve_with(settings: dict[str, str]) -> Plan:
        session.reporter.activity(f"checking what a newer {next(iter(settings))} would bring")
        return _plan_suggestion(Suggestion("", request.inputs, settings), request, session)

    return with_upgrade_note(plan, request, session.rules, solve_with)


def _plan_suggestion(suggestion: "Suggestion", request: Request, session: Session) -> Plan:
    """Plan a changed request from the start, as its command would."""
    from gpuresolve.host.environment import Environment

    # If the targets are split, each group gets a new environment.
    environment = Environment(request.prefix) if request.prefix and "target" not in suggestion.settings else None
    changes_target = suggestion.settings.keys() & {*TARGET_SETTINGS, "cpu", *INSTALLED_RUNTIMES}
    given = session.with_settings(request.settings or session.settings)
    quiet = given.amended(relax=session.settings.relax, write_relaxed=None).reporting_to(Reporter())
    changed, amended = make_request(
        suggestion.inputs,
        quiet.amended(**suggestion.settings),
        command=request.command,
        environment=environment,
        targets=None if changes_target else request.targets,
    )
    edited = (suggestion.edits.get(requirement, requirement) for requirement in changed.requirements)
    names = {canonicalize_name(requirement.name) for requirement in suggestion.edits}
    hashes = {name: digests for name, digests in changed.hashes.items() if name not in names}
    changed = replace(changed, requirements=tuple(filter(None, edited)), hashes=hashes)
    return solve(replace(changed, may_refresh=False, is_trial=True, now=request.now), amended, ways_out=False)
