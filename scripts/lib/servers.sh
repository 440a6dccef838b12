# shellcheck shell=bash
# Throw-away servers on loopback. Sourced by scripts/test.

scratch=
postgres_pid=
redis_pid=
watchdog_pid=

has_room() {
    [[ -d $1 && -w $1 ]] && (($(df -Pk "$1" | awk 'NR == 2 { print $4 }') > 4 * 1024 * 1024))
}

make_scratch() {
    local parent=${TMPDIR:-/tmp}
    # Root's own TMPDIR may be closed to the user that Postgres runs as.
    ((EUID != 0)) || parent=/tmp
    # A database for each test writes gigabytes, which would stall every fsync of SQLite's. Whoever
    # sets options may be measuring, and gets the disk.
    if [[ -z ${TEST_POSTGRES_OPTIONS:-} ]] && has_room /dev/shm; then
        parent=/dev/shm
    fi
    scratch=$(mktemp -d "$parent/outbox-servers.XXXXXX")
    chmod 711 "$scratch"
}

# Replaces the calling subshell. Postgres refuses to run as root.
exec_unprivileged() {
    cd "$scratch" || exit
    if ((EUID != 0)); then
        exec "$@"
    elif has setpriv; then
        exec setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@"
    else
        exec sudo -u nobody "$@"
    fi
}

# launch NAME READY_TEXT: calls serve_NAME with a port, and sets NAME_pid and `port`. Only binding
# a port proves it free, so a server that ends before it is ready is tried on another.
launch() {
    local log=$scratch/$1.log deadline=$((SECONDS + 60)) pid
    for _ in {1..10}; do
        port=$((20000 + RANDOM % 12000))
        : >"$log"
        "serve_$1" "$port" >>"$log" 2>&1 &
        pid=$!
        printf -v "$1_pid" %s "$pid"
        while kill -0 "$pid" 2>/dev/null; do
            grep -qi "$2" "$log" && return
            ((SECONDS < deadline)) || break 2
            sleep 0.05
        done
        printf -v "$1_pid" %s ""
    done
    cat "$log" >&2
    die "$1 did not start"
}

serve_postgres() {
    # shellcheck disable=SC2086 # the options are several words
    exec_unprivileged "$(command -v postgres)" -D "$scratch/postgres/data" -p "$1" \
        -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=1000 \
        -c fsync=off ${TEST_POSTGRES_OPTIONS:-}
}

serve_redis() {
    exec redis-server --bind 127.0.0.1 --port "$1" --dir "$scratch" --save "" --appendonly no
}

start_postgres() {
    local home=$scratch/postgres password port
    password=$(od -An -N12 -tx1 /dev/urandom | tr -d ' \n')
    mkdir -m 700 "$home"
    echo "$password" >"$home/password"
    ((EUID != 0)) || chown -R nobody "$home"
    # Not SCRAM, whose hashing of each connection would be a large share of the tests' time.
    if ! (exec_unprivileged "$(command -v initdb)" -D "$home/data" --no-sync --encoding UTF8 \
        --locale C --username postgres --auth md5 --pwfile "$home/password") \
        >"$scratch/initdb.log" 2>&1; then
        cat "$scratch/initdb.log" >&2
        die "initdb failed"
    fi
    LC_ALL=C launch postgres "ready to accept connections"
    TEST_DATABASE_URL=postgres://postgres:$password@127.0.0.1:$port/postgres
    say "started Postgres on port $port"
}

start_redis() {
    local port
    launch redis "ready to accept connections"
    TEST_REDIS_URL=redis://127.0.0.1:$port
    say "started Redis on port $port"
}

stop_servers() {
    local pid
    [[ -z $watchdog_pid ]] || kill "$watchdog_pid" 2>/dev/null || true
    # Postgres takes SIGQUIT as "stop now, without a checkpoint".
    [[ -z $postgres_pid ]] || kill -QUIT "$postgres_pid" 2>/dev/null || true
    [[ -z $redis_pid ]] || kill "$redis_pid" 2>/dev/null || true
    for pid in $postgres_pid $redis_pid; do
        for _ in {1..200}; do
            kill -0 "$pid" 2>/dev/null || break
            sleep 0.05
        done
    done
    [[ -z $scratch ]] || rm -rf "$scratch"
}

# No trap runs on SIGKILL, so a second process watches for it.
stop_servers_if_killed() {
    (
        while kill -0 $$; do sleep 1; done
        stop_servers
    ) >/dev/null 2>&1 &
    watchdog_pid=$!
}
