"""The fewest environments for a set of targets."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuresolve.commands.bundle.split import fewest_environments
from gpuresolve.model.plan import Plan
from gpuresolve.util.errors import Refusal
from support.plans import target

GPUS = (60, 70, 75, 80, 90, 120)


def solver(builds):
    """Each build is the set of GPUs that it has code for."""

    def solve(group):
        if not any({one.sm[0] for one in group} <= build for build in builds):
            raise Refusal(f"nothing for {[one.sm[0] for one in group]}")
        return Plan(group, None, ())

    return solve


def split(gpus, builds):
    plans = fewest_environments([target(f"sm+{sm}") for sm in gpus], solver(builds))
    return [[one.sm[0] for one in plan.targets] for plan in plans]


def test_a_gpu_that_suits_either_group_joins_the_newer():
    assert split([60, 75, 120], [{60, 75}, {75, 120}]) == [[75, 120], [60]]


def test_taking_the_first_group_that_fits_would_need_three():
    assert split([60, 70, 90, 120], [{120, 90}, {120, 70}, {90, 60}]) == [[70, 120], [60, 90]]


def test_a_target_that_nothing_suits_is_refused_alone():
    with pytest.raises(Refusal, match=r"nothing for \[60\]"):
        split([60, 90], [{90}])


def test_other_platforms_never_share():
    targets = [target("sm+90"), target("sm+90", "linux-aarch64-glibc+2.28-python+3.12")]
    assert [list(plan.targets) for plan in fewest_environments(targets, solver([{90}]))] == [[one] for one in targets]


@given(st.lists(st.sets(st.sampled_from(GPUS), min_size=1, max_size=3), min_size=1, max_size=6))
def test_the_count_is_that_of_the_smallest_cover(builds):
    gpus = set().union(*builds)
    smallest = next(n for n in range(1, 7) if any(set().union(*some) == gpus for some in combinations(builds, n)))
    groups = split(sorted(gpus), builds)
    assert (len(groups), sorted(sm for group in groups for sm in group)) == (smallest, sorted(gpus))
