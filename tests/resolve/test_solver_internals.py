"""What the wheel solver assumes of resolvelib and of its own threads."""

import inspect
import threading

from resolvelib.resolvers import Resolution

from gpuresolve.resolver.pypi import backjumping, provider
from gpuresolve.resolver.pypi.dependencies import Dependencies


def test_overridden_private_methods_keep_their_parameters():
    overridden = {
        name for name in vars(backjumping._Resolution) if not name.startswith("__") and name in vars(Resolution)
    }
    assert overridden == {
        "_attempt_to_pin_criterion",
        "_backjump",
        "_get_preference",
        "_get_updated_criteria",
        "_is_current_pin_satisfying",
        "_push_new_state",
    }
    for name in overridden:
        ours, theirs = (inspect.signature(getattr(owner, name)) for owner in (backjumping._Resolution, Resolution))
        assert len(ours.parameters) == len(theirs.parameters)


def test_look_ahead_never_touches_the_solvers_state(index, cli, monkeypatch):
    threads, used_by_solver = {}, set()
    looked_ahead = threading.Event()
    of, get_dependencies = Dependencies.of, provider.Provider.get_dependencies

    def recording_of(self, candidate):
        threads.setdefault(self, set()).add(threading.current_thread())
        if threading.current_thread() is not threading.main_thread():
            looked_ahead.set()
        return of(self, candidate)

    def recording_get_dependencies(self, candidate):
        assert looked_ahead.wait(10)
        used_by_solver.add(self._dependencies)
        return get_dependencies(self, candidate)

    monkeypatch.setattr(Dependencies, "of", recording_of)
    monkeypatch.setattr(provider.Provider, "get_dependencies", recording_get_dependencies)
    index.add("a", "1", requires=["b"])
    index.add("b", "1")
    index.add("c", "1", requires=["b"])
    assert cli("resolve", "a", "c").code == 0
    assert {thread for dependencies in used_by_solver for thread in threads[dependencies]} == {threading.main_thread()}
