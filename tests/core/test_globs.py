from fnmatch import fnmatchcase
from itertools import combinations

from gpuresolve.util.globs import matches_any

PATTERNS = ("lib", "lib*", "libcu**", "*", "*blas", "lib?u*", "lib[cn]*", "l*b")


def test_it_agrees_with_fnmatch():
    for patterns in (*combinations(PATTERNS, 0), *combinations(PATTERNS, 1), *combinations(PATTERNS, 2)):
        for name in ("", "lib", "lib*", "libcublas", "libnccl", "Lib", "blas"):
            assert matches_any(name, patterns) == any(fnmatchcase(name, pattern) for pattern in patterns)
