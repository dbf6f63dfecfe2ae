"""Chooses the conda packages of the Pythons and compilers that gpuresolve fetches for itself."""

from gpuresolve.fetch.session import Session
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.requirements.conda_request import read_conda_request
from gpuresolve.resolver.conda.planning import CondaBackend


def solve_tools(request: Request, session: Session) -> Plan:
    specs = read_conda_request(request, session.settings, session.rules, session.reporter, session.conda_config())
    return CondaBackend(specs, request, session).answer().plan
