"""Plans of tiny wheels, environments to install them into, and ways to watch an install from outside."""

import hashlib
import os
import platform
import subprocess
import sys
import traceback
import venv
from pathlib import Path

from packaging.version import Version

from gpuresolve.commands.session import Session
from gpuresolve.host.environment import Environment
from gpuresolve.model.plan import Artifact, Package, Plan
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.util.errors import GpuresolveError
from gpuresolve.util.reporter import Reporter
from support.wheels import make_wheel

HERE = Target("linux", platform.machine(), Version(platform.python_version()))


class Listener(Reporter):
    def __init__(self):
        self.heard = []
        self.note = self.warn = self.heard.append


def context_with(**settings):
    return Session(Settings.load(**settings), Listener())


def install(plan, environment, session, **options):
    return session.installer.install(plan, environment, **options)


def artifact_of(path):
    data = path.read_bytes()
    return Artifact(path.name, path.absolute().as_uri(), hashlib.sha256(data).hexdigest(), len(data))


def package(name, version="1.0", *, files=None, info=None, **fields):
    """A package whose wheel is in ./wheels."""
    wheel = make_wheel(Path("wheels"), name, version, files=files, info=info)
    return Package(name, version, file=artifact_of(wheel), **fields)


def plan_of(*packages, target=HERE, **fields):
    return Plan((target,), None, packages, **fields)


def empty_venv(folder="env"):
    venv.create(folder, symlinks=True)
    return Environment(Path(folder))


def versions(environment):
    return {one.name: str(one.version) for one in environment.installed()}


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def snapshot(folder):
    """Every name below a folder, with a file's bytes or a link's target."""
    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files))
    return {
        str(path.relative_to(folder)): path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
        for path in paths
    }


def start(work):
    """Run `work` in a forked child, which exits as the command line would. Returns its process id."""
    if child := os.fork():
        return child
    code = 0
    try:
        work()
    except GpuresolveError as error:
        print(error, file=sys.stderr, flush=True)
        code = error.exit_code
    except KeyboardInterrupt:
        code = 130
    except BaseException:
        traceback.print_exc()
        code = 99
    finally:
        os._exit(code)


def finish(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
