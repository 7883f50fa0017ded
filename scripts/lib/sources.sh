# shellcheck shell=bash disable=SC2154 # env.sh sets tools and tools_bin.
# The package sources of scripts/setup. Only install_as_root needs root, and none starts a service.

unpack_root=$tools/debian

log() { echo "setup: $*" >&2; }
has_command() { command -v "$1" >/dev/null; }

# wrap_command NAME COMMAND...: writes a script called NAME on PATH, which runs COMMAND.
wrap_command() {
    local name=$1
    shift
    mkdir -p "$tools_bin"
    rm -f "$tools_bin/$name"
    printf '#!%s\nexec%s "$@"\n' "$BASH" "$(printf ' %q' "$@")" >"$tools_bin/$name"
    chmod 755 "$tools_bin/$name"
    hash -r
}

# wrap_unpacked NAME PROGRAM: the same, for a program whose libraries were unpacked beside it.
wrap_unpacked() {
    local triplet
    triplet=$(cc -print-multiarch)
    wrap_command "$1" /usr/bin/env \
        "LD_LIBRARY_PATH=$unpack_root/usr/lib/$triplet:$unpack_root/lib/$triplet" "$2"
}

# apt with the system's sources, but with lists and downloads of its own.
run_private_apt() {
    apt-get -qq -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" \
        -o "Dir::State::Lists=$temp_directory/lists" -o "Dir::Cache=$temp_directory/cache" \
        -o "Dir::Etc::SourceParts=$temp_directory/sources" "$@" >>"$temp_directory/log" 2>&1
}

update_apt() {
    has_command apt-get || return
    [ ! -d "$temp_directory/lists" ] || return 0
    mkdir -p "$temp_directory"/{lists/partial,cache/archives/partial,sources}
    cp -R /etc/apt/sources.list.d/. "$temp_directory/sources"
    # An unreachable source is an error only if a later download needs it.
    run_private_apt update || true
}

# Adds this Debian release's backports, from the mirror that the system already uses.
add_backports() {
    update_apt || return
    local codename mirror
    codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # apt expands it.
    mirror=$(apt-get -o "Dir::State::Lists=$temp_directory/lists" indextargets --format '$(REPO_URI)' \
        "Codename: $codename" 'Origin: Debian' | head -n 1)
    [ -n "$mirror" ] || return
    echo "deb $mirror $codename-backports main" >"$temp_directory/sources/stocklock-backports.list"
    run_private_apt update || true
}

# unpack_from_apt PACKAGE...: unpacks them, and what they need that the system lacks. Installing them
# would need root, and would start their services.
unpack_from_apt() {
    update_apt || return
    run_private_apt install --download-only --reinstall --no-install-recommends -y "$@" || return
    local package link
    mkdir -p "$unpack_root"
    for package in "$temp_directory"/cache/archives/*.deb; do
        dpkg -x "$package" "$unpack_root" && rm "$package" || return
    done
    # Packages link to their own files by absolute path.
    find "$unpack_root" -type l -lname '/*' | while read -r link; do
        [ ! -e "$unpack_root$(readlink "$link")" ] || ln -sfn "$unpack_root$(readlink "$link")" "$link"
    done
    log "unpacked $* into $unpack_root"
}

# install_as_root APT_ARGUMENT...: for packages that do not work when only unpacked.
install_as_root() {
    local as_root=(env)
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    has_command apt-get && "${as_root[@]}" sh -c "apt-get -qq update; apt-get -qq install $*" >&2
}

# link_programs DIRECTORY PROGRAM...: puts each PROGRAM of DIRECTORY on PATH.
link_programs() {
    local program
    mkdir -p "$tools_bin"
    for program in "${@:2}"; do
        [ -x "$1/$program" ] && ln -sf "$1/$program" "$tools_bin/$program" || return
    done
    hash -r
}

# install_from_conda SPEC PROGRAM...: SPEC is a package name, with an optional version constraint.
install_from_conda() {
    local client
    local prefix=$tools/${1%%[>=]*}
    client=$(command -v micromamba || command -v mamba || command -v conda) || return
    "$client" create -y -q -p "$prefix" --override-channels -c conda-forge "$1" \
        >>"$temp_directory/log" 2>&1 || return
    link_programs "$prefix/bin" "${@:2}" || return
    log "installed conda-forge's $1 into $prefix"
}

# install_from_brew FORMULA PROGRAM...
install_from_brew() {
    has_command brew && brew install --quiet "$1" >&2 || return
    link_programs "$(brew --prefix "$1")/bin" "${@:2}" || return
    log "installed $1 with Homebrew"
}
