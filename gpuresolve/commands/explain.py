"""`explain`: says why a package gets the build that it does."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuresolve.fetch.session import Session
from gpuresolve.model.request import Inputs

if TYPE_CHECKING:
    from gpuresolve.resolver.explanation import Explanation


def explain(name: str, inputs: Inputs, session: Session) -> "Explanation":
    """`name` may be a whole requirement. It is also what is resolved, unless `inputs` name something."""
    from gpuresolve.commands import planning

    if not (inputs.requirements or inputs.files or inputs.editables):
        inputs = replace(inputs, requirements=(name,))
    project = re.split(r"[^\w.-]", name.strip())[0]
    return planning.explain(project, *planning.make_request(inputs, session, command="resolve"))
