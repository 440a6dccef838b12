# shellcheck shell=bash
# Finds or installs the programs that only a few tests need. Sourced by scripts/test.

is_debian() { grep -qsx 'ID=debian' /etc/os-release; }

# sqlx needs `max_prepared_statements`, which came with 1.21.
is_recent() { [[ $1 =~ ([0-9]+)\.([0-9]+) ]] && ((BASH_REMATCH[1] * 100 + BASH_REMATCH[2] >= 121)); }

find_pgbouncer() {
    local program
    for program in "$(command -v pgbouncer)" /usr/sbin/pgbouncer "$conda_root/pgbouncer/pgbouncer"; do
        if [[ -x $program ]] && is_recent "$("$program" --version)"; then
            [[ $program == "$(command -v pgbouncer)" ]] || export PATH=${program%/*}:$PATH
            return
        fi
    done
    return 1
}

# Debian 12 has 1.18, so this builds the source of Debian 13's, from the mirror that apt uses. The
# system's own list of sources is left alone.
build_pgbouncer() {
    local work=$scratch/pgbouncer mirror
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache")
    apt_install --no-upgrade gcc libc6-dev libevent-dev make pkg-config || return
    say "building PgBouncer into $conda_root/pgbouncer"
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    mkdir -p "$work"/{lists/partial,cache,source} "$conda_root/pgbouncer"
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" \
        >"$work/sources.list"
    (
        cd "$work" && "${apt[@]}" update && "${apt[@]}" source --download-only pgbouncer &&
            tar -xf pgbouncer_*.orig.tar.* -C source --strip-components 1 && cd source &&
            ./configure --without-openssl --without-cares CFLAGS=-O0 && make -j2 pgbouncer &&
            install pgbouncer "$conda_root/pgbouncer/pgbouncer"
    ) >"$work/log" 2>&1 || { tail -n 20 "$work/log"; return 1; }
}

install_pgbouncer() {
    if is_recent "$(LC_ALL=C apt-cache policy pgbouncer | grep Candidate:)"; then
        apt_install pgbouncer
    else
        is_debian && build_pgbouncer
    fi
}

find_node() {
    local program
    for program in "$(command -v node)" "$conda_root/node/bin/node"; do
        if [[ -x $program && $("$program" --version) =~ ^v([0-9]+) ]] && ((BASH_REMATCH[1] >= 20)); then
            [[ $program == "$(command -v node)" ]] || export PATH=${program%/*}:$PATH
            return
        fi
    done
    return 1
}

provide_node_packages() {
    local folder
    find_node || { has micromamba && conda_install micromamba node nodejs && find_node; } || return
    for folder in "$root/tests/node" "$root/examples/node-bullmq"; do
        [[ $folder/node_modules -nt $folder/package-lock.json ]] ||
            npm ci --prefix "$folder" --ignore-scripts --no-audit --no-fund --loglevel error || return
    done
}

# These stay off PATH, where they would stand in for the usual servers.
provide_conda_servers() {
    local programs=$conda_root/newest/bin oldest=$conda_root/oldest/bin
    if has micromamba; then
        export TEST_REQUIRE_CONDA_SERVERS=1
        [[ -x $programs/postgres ]] || conda_install micromamba newest 'postgresql>=18' valkey-server
        [[ -x $oldest/postgres ]] || conda_install micromamba oldest postgresql=13
    fi
    [[ ! -x $oldest/postgres ]] || export TEST_OLDEST_POSTGRES=${TEST_OLDEST_POSTGRES:-$oldest}
    [[ ! -x $programs/postgres ]] || export TEST_NEWEST_POSTGRES=${TEST_NEWEST_POSTGRES:-$programs}
    [[ ! -x $programs/valkey-server ]] || export TEST_VALKEY=${TEST_VALKEY:-$programs/valkey-server}
}

# A test whose tool is still missing fails on Debian, and is left out elsewhere.
provide_tools() {
    if can_use_apt; then
        has faketime || apt_install faketime >&2 || say "cannot install faketime"
        has openssl || apt_install openssl >&2 || say "cannot install openssl"
        find_pgbouncer || install_pgbouncer >&2 || say "cannot install PgBouncer 1.21 or later"
        # Elsewhere apt's Chromium may be a snap.
        has chromium || ! is_debian || apt_install chromium >&2 || say "cannot install Chromium"
    fi
    provide_node_packages >&2 || say "cannot install the Node packages with Node 20 or later"
    provide_conda_servers >&2
    find_pgbouncer || true
    ! is_debian || export TEST_REQUIRE_TOOLS=1
}
