"""From what the user typed to a plan: reads the inputs and the host, then asks a back end."""

from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from gpuresolve.fetch.session import Context
from gpuresolve.host.targets import choose_targets
from gpuresolve.model.plan import Plan
from gpuresolve.model.platform import marker_environment
from gpuresolve.model.request import Inputs, Request
from gpuresolve.model.target import Target
from gpuresolve.requirements.pip_config import pip_settings
from gpuresolve.requirements.reading import read
from gpuresolve.util.errors import BadInput, Refusal
from gpuresolve.util.reporter import Reporter

if TYPE_CHECKING:
    from gpuresolve.host.environment import Environment
    from gpuresolve.resolver.explanation import Explanation
    from gpuresolve.resolver.suggestions import Proposal


def make_request(
    inputs: Inputs,
    context: Context,
    *,
    command: str,
    environment: "Environment | None" = None,
    for_lock: bool = False,
    targets: tuple[Target, ...] | None = None,
) -> tuple[Request, Context]:
    """The request, and the context under the options of its files and of pip's configuration.

    `command` is the subcommand with any words that must end a way out's command line, quoted for a shell.
    """
    if not inputs.arguments or inputs == Inputs(constraints=inputs.constraints):
        raise BadInput(
            f"nothing to {command.split()[0]}: name a package or stack such as torch-stack, or a file with -r"
        )
    given, runtime = context.settings, context.settings.runtime
    targets = targets or choose_targets(context, python=environment.python if environment else None)
    request = Request(
        requirements=(),
        targets=targets,
        runtime=runtime,
        installed=environment.installed() if environment else (),
        prefix=environment.prefix if environment and environment.exists else None,
        for_lock=for_lock,
        command=command,
        inputs=inputs,
        settings=given,
    )
    is_conda_input = any(file.suffix.lower() in (".yml", ".yaml") for file in inputs.files)
    if is_conda_input and given.backend == "pip":
        raise BadInput("an environment.yml needs the conda back end; leave out --backend pip")
    if given.backend == "conda" or (
        given.backend is None and (is_conda_input or (environment and environment.is_conda))
    ):
        return request, context.amended(backend="conda")

    parsed = read(inputs, context, marker_environment(targets[0]))
    if parsed.lock:
        raise BadInput(f"{parsed.lock} is a lock; install it with gpuresolve install --lock {parsed.lock}")
    request = replace(
        request,
        requirements=parsed.requirements,
        constraints=parsed.constraints,
        direct=parsed.direct,
        hashes=parsed.hashes,
        require_hashes=parsed.require_hashes,
        notes=parsed.notes,
    )
    context = context.amended(**parsed.settings)
    return request, context.amended(**pip_settings(context.settings, context.reporter))


def solve(request: Request, context: Context, *, ways_out: bool = True) -> Plan:
    """Raises Refusal, with ways out that have themselves been solved, if nothing can work."""
    try:
        _check_one_platform(request.targets)
        if context.settings.backend == "conda":
            from gpuresolve.resolver.conda.planning import solve as solve_conda

            plan: Plan = solve_conda(request, context)
        else:
            from gpuresolve.resolver.pypi.entry import resolve

            plan = resolve(request, context)
    except Refusal as refusal:
        if ways_out:
            _add_ways_out(refusal, request, context)
        raise
    return replace(plan, notes=request.notes + plan.notes)


def explain(name: str, request: Request, context: Context) -> "Explanation":
    from gpuresolve.resolver.conda.planning import explain as explain_conda
    from gpuresolve.resolver.pypi.entry import explain as explain_resolve

    try:
        _check_one_platform(request.targets)
        backend = explain_conda if context.settings.backend == "conda" else explain_resolve
        return backend(name, request, context)
    except Refusal as refusal:
        _add_ways_out(refusal, request, context)
        raise


def _check_one_platform(targets: tuple[Target, ...]) -> None:
    kinds = dict.fromkeys(f"{one.platform}{'-musl' * bool(one.musl)}-python+{one.python_minor}" for one in targets)
    if len(kinds) > 1:
        raise Refusal(f"one environment cannot serve both {' and '.join(list(kinds)[:2])}")


def _add_ways_out(refusal: Refusal, request: Request, context: Context) -> None:
    from gpuresolve.resolver.ways_out import find_ways_out

    if refusal.ways_out:
        return
    quiet = context.amended(**vars(request.settings or context.settings))
    quiet.reporter = Reporter()

    def attempt(proposal: "Proposal") -> Plan:
        from gpuresolve.host.environment import Environment

        # The parts of a split go into new environments.
        environment = Environment(request.prefix) if request.prefix and "target" not in proposal.settings else None
        retargets = proposal.settings.keys() & {"target", "gpu", "driver", "glibc", "python", "cpu", "rocm"}
        changed, amended = make_request(
            proposal.inputs,
            quiet.amended(**proposal.settings),
            command=request.command,
            environment=environment,
            targets=None if retargets else request.targets,
        )
        edited = tuple(proposal.edits.get(canonicalize_name(one.name), one) for one in changed.requirements)
        hashes = {name: digests for name, digests in changed.hashes.items() if name not in proposal.edits}
        return solve(replace(changed, requirements=edited, hashes=hashes, may_refresh=False), amended, ways_out=False)

    refusal.ways_out = tuple(find_ways_out(refusal, request, quiet, attempt))
