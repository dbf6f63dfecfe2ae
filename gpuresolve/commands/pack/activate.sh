# Source this file to use the environment that it is in. `deactivate` undoes that.

if [ -n "${BASH_VERSION-}" ]; then
    eval '_pack_script=${BASH_SOURCE[0]}'
elif [ -n "${ZSH_VERSION-}" ]; then
    eval '_pack_script=${(%):-%x}'
else
    _pack_script=@KNOWN_PLACE@
fi
if [ ! -f "$_pack_script" ]; then
    echo 'error: this shell cannot tell where a sourced file is; use bash or zsh, or put its folder on PATH' >&2
    return 1
fi
_pack_script=$(readlink -f -- "$_pack_script")
[ -z "${_pack_undo-}${_OLD_VIRTUAL_PATH-}" ] || ! command -v deactivate >/dev/null || deactivate
_pack_root=${_pack_script%/bin/activate} _pack_undo=''

_pack_set() {
    eval "_pack_old_$1=\${$1-} _pack_was_set=\${$1+yes}"
    if [ -n "$_pack_was_set" ]; then
        _pack_undo="$1=\$_pack_old_$1; $_pack_undo"
    else
        _pack_undo="unset $1; $_pack_undo"
    fi
    export "$1=$2"
}

# _pack_run FOLDER runs the scripts of conda packages.
_pack_run() {
    [ -d "$_pack_root/etc/conda/$1" ] || return 0
    [ -z "${ZSH_VERSION-}" ] || setopt local_options null_glob
    for _pack_script in "$_pack_root/etc/conda/$1"/*.sh; do
        [ ! -f "$_pack_script" ] || . "$_pack_script"
    done
}

deactivate() {
    [ -z "${_pack_undo-}" ] || _pack_run deactivate.d
    eval "${_pack_undo-}"
    unset _pack_undo
    hash -r 2>/dev/null
    [ "${1-}" = nondestructive ] || unset -f deactivate
}

_pack_set PATH "$_pack_root/bin:$PATH"
@VARIABLES@
_pack_run activate.d
hash -r 2>/dev/null || true
