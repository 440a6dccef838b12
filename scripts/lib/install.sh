# shellcheck shell=bash
# Finds Postgres and Redis, or installs them. Sourced by scripts/test.

if ((EUID == 0)); then
    # Postgres will run as another user, who cannot enter root's home.
    conda_root=/var/cache/domain-outbox
else
    conda_root=${XDG_CACHE_HOME:-$HOME/.cache}/domain-outbox
fi

has() { command -v "$1" >/dev/null; }

# Puts the first folder that holds the program on PATH, unless the program is there already.
find_program() {
    local program=$1 folder
    shift
    has "$program" && return
    for folder in "$@"; do
        if [[ -x $folder/$program ]]; then
            export PATH=$folder:$PATH
            return
        fi
    done
    return 1
}

find_postgres() {
    find_program postgres /usr/lib/postgresql/*/bin /usr/pgsql-*/bin \
        {/opt/homebrew,/usr/local,/home/linuxbrew/.linuxbrew}/opt/postgresql*/bin \
        "$conda_root/postgres/bin" && has initdb
}

find_redis() {
    find_program redis-server "$conda_root/redis/bin"
}

can_use_apt() { has apt-get && { ((EUID == 0)) || sudo -n true 2>/dev/null; }; }

apt_install() {
    local sudo=
    ((EUID == 0)) || sudo=sudo
    say "installing $* with ${sudo:+sudo }apt-get"
    $sudo apt-get update -qq &&
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

conda_install() {
    say "installing ${*:3} from conda-forge into $conda_root/$2 with $1"
    "$1" create --yes --quiet --prefix "$conda_root/$2" --override-channels -c conda-forge "${@:3}"
}

# Tries the installers that need no password first.
install_server() {
    local server=$1 package=$2 formula=$3 conda
    if can_use_apt; then
        apt_install "$package" && return
    fi
    for conda in micromamba mamba conda; do
        has "$conda" && conda_install "$conda" "$server" "$package" && return
    done
    if has brew; then
        say "installing $formula with Homebrew"
        brew install "$formula" && return
    fi
    has apt-get && has sudo && ((EUID != 0)) && apt_install "$package"
}

# provide postgres|redis: leaves the server's programs on PATH.
provide() {
    local package=postgresql formula=postgresql@17
    if [[ $1 == redis ]]; then
        package=redis-server formula=redis
    fi
    "find_$1" && return
    install_server "$1" "$package" "$formula" >&2 && "find_$1" && return
    die "cannot install $package with apt-get, conda-forge or Homebrew: install it yourself"
}
