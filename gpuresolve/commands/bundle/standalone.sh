#!/bin/sh
# gpuresolve with its own Python. The rest of this file is tar, pigz, and the archive that they unpack.
# The names of variables here are unusual because `gpuresolve run` must pass the user's own on unchanged.

gr_fail() {
    printf 'error: %s\n' "$2" >&2
    exit "$1"
}

# gr_part PATH OFFSET SIZE copies a program or library out of this file.
gr_part() {
    tail -c "+$2" <"$0" 2>/dev/null | head -c "$3" >"$gr_draft/unpacker/$1" && chmod 700 "$gr_draft/unpacker/$1"
}

gr_is_ready() {
    [ -x "$1/@NAME@/python/bin/python3" ]
}

# Anyone can make a folder in /tmp, and what it holds is about to be run.
gr_is_mine() {
    [ ! -h "$1" ] && [ -O "$1" ]
}

# The folder appears whole, by one rename. The lock only saves work, so it does no harm to ignore a stale one.
gr_unpack() (
    mkdir -p "$1" 2>/dev/null && [ -w "$1" ] || exit 1
    gr_lock=$1/@NAME@.lock gr_waited=0
    until mkdir "$gr_lock" 2>/dev/null || [ "$gr_waited" -ge 60 ]; do
        sleep 1
        gr_waited=$((gr_waited + 1))
        gr_is_ready "$1" && exit 0
    done
    gr_draft=$1/@NAME@.part-$(uname -n)-$$
    trap 'rm -rf "$gr_lock"' EXIT
    trap 'exit 130' HUP INT TERM
    # Containers that share a folder may have the same host name and process number.
    while [ -e "$gr_draft" ]; do gr_draft=$gr_draft+; done
    gr_is_ready "$1" && exit 0
    mkdir "$gr_draft" || exit 1
    trap 'rm -rf "$gr_draft" "$gr_lock"' EXIT
    mkdir -p "$gr_draft/unpacker/bin" "$gr_draft/unpacker/lib" "$gr_draft/tool" || exit 1
    unset GZIP PIGZ TAR_OPTIONS
@PARTS@
    { tail -c +@ARCHIVE@ <"$0" | "$gr_draft/unpacker/bin/pigz" -dc && : >"$gr_draft/checked"; } |
        (cd "$gr_draft/tool" && ../unpacker/bin/tar -xmf - --ignore-zeros --no-same-owner --no-same-permissions) &&
        [ -f "$gr_draft/checked" ] || exit 1
    # If a cleaner of old files has taken the interpreter, the rest is of no use.
    [ ! -d "$1/@NAME@" ] || gr_is_ready "$1" || mv "$1/@NAME@" "$gr_draft/incomplete"
    "$gr_draft/tool/python/bin/python3" -I -S -c 'import os, sys
try: os.rename(*sys.argv[1:])
except OSError: pass' "$gr_draft/tool" "$1/@NAME@"
    gr_is_ready "$1"
)

gr_start() {
    gr_folder=$1/@NAME@
    shift
    # The folder may be deleted at any time, and the first option keeps environments from being made with its Python.
    exec "$gr_folder/python/bin/python3" -X gpuresolve_temporary_python -X "gpuresolve_spare_cache=$gr_spare" -I \
        -c 'from gpuresolve.cli.main import main; main()' "$@"
}

gr_check() {
    [ "$(uname -s) $(uname -m)" = '@SYSTEM@' ] ||
        gr_fail 1 "this gpuresolve was made for @SYSTEM@, and this is $(uname -s) $(uname -m)"
    [ "$(wc -c <"$0")" -eq @SIZE@ ] || gr_fail 3 "$0 is incomplete or was changed; copy it again, as a binary file"
}

if [ -n "${GPURESOLVE_UNPACK_DIR-}" ]; then
    gr_spare=$GPURESOLVE_UNPACK_DIR/cache
    gr_is_ready "$GPURESOLVE_UNPACK_DIR" || { gr_check && gr_unpack "$GPURESOLVE_UNPACK_DIR"; } ||
        gr_fail 3 "cannot unpack $0 in $GPURESOLVE_UNPACK_DIR, which must be writable, have room and allow programs to run"
    gr_start "$GPURESOLVE_UNPACK_DIR" "$@"
fi

gr_home=${XDG_CACHE_HOME:-${HOME:-/dev/null}/.cache}/gpuresolve-standalone
gr_temporary=${TMPDIR:-/tmp}/gpuresolve-standalone-$(id -u)
gr_spare=$gr_temporary/cache
[ -w "$gr_home" ] || mkdir -p "$gr_home" 2>/dev/null && [ -w "$gr_home" ] || mkdir -m 700 "$gr_temporary" 2>/dev/null
gr_is_mine "$gr_temporary" || gr_spare=''
gr_is_ready "$gr_home" && gr_start "$gr_home" "$@"
gr_is_mine "$gr_temporary" && gr_is_ready "$gr_temporary" && gr_start "$gr_temporary" "$@"
gr_check
gr_unpack "$gr_home" && gr_start "$gr_home" "$@"
[ $? -ne 130 ] || exit 130
mkdir -m 700 "$gr_temporary" 2>/dev/null
gr_is_mine "$gr_temporary" && gr_unpack "$gr_temporary" && gr_start "$gr_temporary" "$@"
gr_fail 3 "cannot unpack $0 in $gr_home or $gr_temporary. Unless it is damaged or this machine lacks glibc,\
 set GPURESOLVE_UNPACK_DIR to a folder of your own that has room and allows programs to run"
