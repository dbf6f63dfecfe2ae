"""How builds that share a reason become one sentence."""

import pytest
from packaging.version import Version

from gpuresolve.compat.incompatibilities import ArchUnsupported
from gpuresolve.resolver.conda.incompatibilities import UnmetDependency
from gpuresolve.resolver.wording import Exclusion, sentences


@pytest.mark.parametrize(
    ("newer", "older", "sentence"),
    [
        (
            ArchUnsupported("sm+70", "only sm+80"),
            ArchUnsupported("sm+70", "only sm+75"),
            "a 1 to 2 have no code for sm+70 (2: only sm+80).",
        ),
        (
            UnmetDependency("b", "b, and b 1 (cu13) is too new"),
            UnmetDependency("b", "b, and b 1 (cu11) is too old"),
            "a 2 needs b, and b 1 (cu13) is too new; much the same holds for 1 older release.",
        ),
    ],
)
def test_only_a_remark_counts_as_a_detail_and_no_other_parenthesis(newer, older, sentence):
    exclusions = [Exclusion("a", "a", Version("1"), None, older), Exclusion("a", "a", Version("2"), None, newer)]
    assert [cause.message for cause in sentences(exclusions)] == [sentence]
