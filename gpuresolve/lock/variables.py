"""`[tool.gpuresolve-variables]`: the `variables:` of the environment file that a lock was made from."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from gpuresolve.model.plan import Plan
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import check_format
from gpuresolve.util.schema import decode, encode
from gpuresolve.util.variable_names import is_secret, is_variable_name

TOOL = "gpuresolve-variables"
FORMAT = 1


@dataclass(frozen=True)
class _Variables:
    format: int
    #: By platform, since selectors can make them differ.
    values: dict[str, dict[str, str]] = field(default_factory=dict)
    #: The names of those that look like credentials, whose values are left out.
    withheld: tuple[str, ...] = ()


def variables_table(plans: Sequence[Plan]) -> dict[str, Any]:
    """The entry for a lock's `tool` table, or nothing if there are no variables."""
    withheld = sorted({name for plan in plans for name, value in plan.variables.items() if is_secret(name, value)})
    values = {
        plan.targets[0].platform: {name: value for name, value in plan.variables.items() if name not in withheld}
        for plan in plans
        if plan.variables
    }
    return {TOOL: encode(_Variables(FORMAT, values, tuple(withheld)))} if values else {}


def with_variables(plan: Plan, tools: Mapping[str, Any], path: Path) -> Plan:
    if TOOL not in tools:
        return plan
    check_format(decode(dict[str, Any], tools[TOOL], path, f"tool.{TOOL}").get("format"), FORMAT, path)
    table = decode(_Variables, tools[TOOL], path, f"tool.{TOOL}")
    variables = table.values.get(plan.targets[0].platform, {})
    for name, value in variables.items():
        if not is_variable_name(name) or "\0" in value:
            raise BadInput(f"{path}: tool.{TOOL}: no shell can hold the variable {name!r:.80}")
    unset = f"a lock holds no credentials, so set {', '.join(table.withheld)} of `variables:` yourself"
    return replace(plan, variables=variables, notes=(*plan.notes, *([unset] if table.withheld else [])))
