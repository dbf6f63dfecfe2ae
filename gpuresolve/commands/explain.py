"""`explain`: says why a package gets the build that it does."""

from dataclasses import replace
from typing import TYPE_CHECKING

from gpuresolve.commands.session import Session
from gpuresolve.host.environment import locate
from gpuresolve.host.targets import names_a_target
from gpuresolve.installer.dependents import DependencyGraph
from gpuresolve.model.request import Inputs
from gpuresolve.model.settings import Settings
from gpuresolve.util.requires_dist import requirement_name

if TYPE_CHECKING:
    from gpuresolve.resolver.explanation import Explanation


def explain(name: str, inputs: Inputs, session: Session) -> "Explanation":
    """`name` may be a whole requirement. It is also what is resolved, unless `inputs` name something.

    If the environment has the package, the answer is about the installed release.
    """
    from gpuresolve.commands import planning

    if not (inputs.requirements or inputs.files or inputs.editables):
        inputs = replace(inputs, requirements=(name,))
    project = requirement_name(name)
    environment = locate(session.settings)
    is_relevant = environment.exists and (session.settings.prefix or not _is_elsewhere(session.settings))
    installed = DependencyGraph(environment, session.rules).find(project) if is_relevant else []
    if not installed:
        return planning.explain(project, *planning.make_request(inputs, session, command="resolve"))
    if installed[0].wheel and session.settings.backend is None and not inputs.files:
        # In a conda prefix too, a wheel is explained by the back end that installed it.
        session = session.amended(backend="pip")
    explanation = planning.explain(
        project, *planning.make_request(inputs, session, command="install", environment=environment)
    )
    if explanation.package.kept:
        return explanation
    replaced = f"{installed[0]} is installed in {environment.prefix}, and an install would replace it."
    return replace(explanation, why=(replaced, *explanation.why))


def _is_elsewhere(settings: Settings) -> bool:
    """Whether the question is about another machine or Python, for which this environment says nothing."""
    return names_a_target(settings) or bool(settings.python)
