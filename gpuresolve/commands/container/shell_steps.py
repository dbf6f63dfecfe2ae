"""Shell commands that both kinds of recipe run. Each is a list of lines that may be joined with spaces."""

import shlex
from collections.abc import Sequence

from gpuresolve.host.conda_activation import ACTIVATE

USER_HOME = "/home/app"

_PACKAGE_MANAGERS = {
    "apt-get": "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends"
    " $packages && apt-get clean && rm -rf /var/lib/apt/lists/*",
    "dnf": "dnf install -y $packages && dnf clean all",
    "microdnf": "microdnf install -y $packages && microdnf clean all",
    "yum": "yum install -y $packages && yum clean all",
    "zypper": "zypper --non-interactive install $packages && zypper clean --all",
    "apk": "apk add --no-cache $packages",
}
# Prints the variables that packages state in JSON, as shell commands. One that is set already keeps its value.
_STATED_VARIABLES = (
    "import json, shlex, sys; "
    "stated = dict(pair for file in sys.argv[1:] for pair in json.load(open(file)).items()); "
    '[print("printenv", name, ">/dev/null || export", name + "=" + shlex.quote(str(value))) '
    "for name, value in stated.items() if name.isidentifier()]"
)


def install_system_packages(names: Sequence[str]) -> list[str]:
    branches = [
        f"{'elif' if number else 'if'} command -v {manager} >/dev/null; then {command} || exit;"
        for number, (manager, command) in enumerate(_PACKAGE_MANAGERS.items())
    ]
    failure = "else echo 'the base image has no known package manager' >&2; exit 1; fi"
    return [f"packages={shlex.quote(' '.join(names))};", *branches, failure]


def add_user(uid: int, gid: int) -> list[str]:
    """Small images have no `useradd`, and some have a user with this number already."""
    return [
        f"(grep -q '^[^:]*:[^:]*:{uid}:' /etc/passwd || echo 'app:x:{uid}:{gid}::{USER_HOME}:/bin/sh' >> /etc/passwd)",
        f"&& (grep -q '^[^:]*:[^:]*:{gid}:' /etc/group || echo 'app:x:{gid}:' >> /etc/group)",
        f"&& mkdir -p {USER_HOME} && chown {uid}:{gid} {USER_HOME}",
    ]


def write_activation(prefix: str, script: str) -> list[str]:
    """Write the script that activates a conda prefix in the shell that sources it."""
    return [
        f'set -- {prefix}/etc/conda/env_vars.d/*.json; if [ -f "$1" ] && [ -x {prefix}/bin/python ];',
        f'then {prefix}/bin/python -I -B -c {shlex.quote(_STATED_VARIABLES)} "$@"; fi > {script}',
        f"&& echo {shlex.quote(f'{{ {ACTIVATE}; }} >&2')} >> {script}",
    ]


def write_entry_point(activation: str, script: str) -> list[str]:
    """Write the program that runs its arguments in the activated prefix. Some packages' scripts need bash."""
    lines = shlex.join([f"activate() {{ . {activation}; }}; activate", 'exec "$@"'])
    return [f"printf '%s\\n' \"#!$(command -v bash || echo /bin/sh)\" {lines} > {script}", f"&& chmod 755 {script}"]
