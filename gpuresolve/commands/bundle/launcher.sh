#!/bin/sh
# Starts the copy of gpuresolve in this folder:  sh BUNDLE/gpuresolve install --from BUNDLE
# It is unpacked under TMPDIR for each run, so the folder may be read-only and any number of jobs may start at once.
set -eu
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
made_for='' archive='' python=''

fail() {
    printf 'error: %s\n' "$2" >&2
    exit "$1"
}

# offer SYSTEM PYTHON carried|found ARCHIVE SHA256
offer() {
    made_for="$made_for${made_for:+ or }$1 with Python $2"
    [ -z "$archive" ] && [ "$1" = "$(uname -s) $(uname -m)" ] || return 0
    if [ "$3" = found ]; then
        for name in "python$2" python3 python ''; do
            [ -n "$name" ] || return 0
            "$name" -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$2' or 't' in sys.abiflags)" 2>/dev/null && break
        done
        python=$name
    fi
    archive=$here/$4 sha256=$5
}

@OFFERS@

[ -n "$archive" ] || fail 1 "this gpuresolve was made for $made_for, and this is $(uname -s) $(uname -m) with\
 $(python3 --version 2>/dev/null || echo no Python); put that Python on PATH, or add --with-python when making $here"
[ -f "$archive" ] || fail 3 "$archive is missing"
[ "$({ sha256sum 2>/dev/null || shasum -a 256; } <"$archive")" = "$sha256  -" ] || fail 3 "$archive is damaged"

folder=$(mktemp -d "${TMPDIR:-/tmp}/gpuresolve.XXXXXXXX") || exit 3
trap 'rm -rf "$folder"' EXIT
trap 'exit 130' HUP INT TERM
tar -xzmf "$archive" --no-same-owner -C "$folder" || exit 3
start='import sys; sys.path.insert(0, sys.argv.pop(1)); from gpuresolve.cli.main import main; main()'
if [ -n "$python" ]; then
    "$python" -I -B -c "$start" "$folder/site" "$@"
else
    # This Python is deleted on exit, and the option keeps environments from being made with it.
    "$folder/python/bin/python3" -X gpuresolve_temporary_python -I -B -c "$start" "$folder/site" "$@"
fi
