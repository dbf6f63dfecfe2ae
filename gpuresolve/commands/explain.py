"""`explain`: says why a package gets the build that it does."""

from dataclasses import replace

from gpuresolve.commands import planning
from gpuresolve.commands.session import Session
from gpuresolve.host.environment import locate
from gpuresolve.host.targets import names_a_target
from gpuresolve.installer.dependents import DependencyGraph
from gpuresolve.model.request import Inputs
from gpuresolve.resolver.explanation import Explanation
from gpuresolve.util.requires_dist import requirement_name


def explain(name: str, inputs: Inputs, session: Session) -> Explanation:
    """`name` may be a whole requirement. It is also what is resolved, unless `inputs` name something.

    If the environment has the package, the answer is about the installed release.
    """
    if not (inputs.requirements or inputs.files or inputs.editables):
        inputs = replace(inputs, requirements=(name,))
    project = requirement_name(name)
    environment = locate(session.settings)
    # This environment says nothing about another machine or Python, unless it is named too.
    is_elsewhere = names_a_target(session.settings) or session.settings.python
    is_relevant = environment.exists and (session.settings.prefix or not is_elsewhere)
    installed = DependencyGraph(environment, session.rules).find(project) if is_relevant else []
    if not installed:
        return planning.explain(project, *planning.make_request(inputs, session, command="resolve"))
    if installed[0].wheel and session.settings.backend is None and not inputs.files:
        # In a conda prefix too, a wheel is explained by the back end that installed it.
        session = session.amended(backend="pip")
    request, session = planning.make_request(inputs, session, command="install", environment=environment)
    explanation = planning.explain(project, request, session)
    if explanation.package.kept:
        return explanation
    replaced = f"{installed[0]} is installed in {environment.prefix}, and an install would replace it."
    return replace(explanation, why=(replaced, *explanation.why))
