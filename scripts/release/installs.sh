# shellcheck shell=bash
# The crates as users get them, in a folder outside the checkout. Sourced by scripts/check-release.

# The first block of the README in a language.
from_readme() { awk "/^\`\`\`$1/ { inside = 1; next } inside && /^\`\`\`/ { exit } inside" "$clone/README.md"; }

# These checks share a new target folder. In an old one, cargo would reuse the build of an earlier
# package with the same version.
use_new_target() { export CARGO_TARGET_DIR=$work/target CARGO_INCREMENTAL=0; }

# project NAME: enters a new crate that has the README's program and dependencies.
project() {
    use_new_target
    mkdir -p "$work/$1/src" && cd "$work/$1"
    printf '[package]\nname = "%s"\nedition = "2024"\n[lints.rust]\nwarnings = "deny"\n' "$1" >Cargo.toml
    from_readme toml >>Cargo.toml
    from_readme rust >src/main.rs
}

# Replaces each `path` of the README's dependencies.
depend_on() { sed -i.bak "s|path = \"[^\"]*\"|$1|" Cargo.toml; }

# only_features DEPENDENCY FEATURE...: replaces whatever features the README gives it.
only_features() {
    local source="^($1 = \\{ (path|version) = \"[^\"]*\").*\\}" list
    grep -Eq "$source" Cargo.toml || die "the README has no line '$1 = { path or version = …, … }'"
    printf -v list '"%s", ' "${@:2}"
    sed -i.bak -E "s#$source#\\1, default-features = false, features = [${list%, }] }#" Cargo.toml
}

expect() {
    local output
    output=$("${@:2}")
    [[ $output == *"$1"* ]] || die "\`${*:2}\` printed '$output', without '$1'"
}

# The crates that this folder's project brings, one a line.
dependencies() {
    cargo tree --quiet --edges normal,build --prefix none | awk 'NR > 1 { print $1, $2 }' | sort -u
}

check_light() {
    local unwanted='redis|bullmq|kafka|nats|lapin|sqlx-sqlite|libsqlite3|axum|hyper|rustls'
    project light
    dependencies >tree
    say "the README's first lines bring $(grep -c . tree) crates"

    only_features domain-outbox-core postgres
    only_features domain-outbox-worker postgres cli
    only_features sqlx runtime-tokio postgres
    dependencies >tree
    say "a worker with Postgres and the command line brings $(grep -c . tree) crates"
    ! grep -E "^(domain-outbox-)?($unwanted|dashboard)" tree || die "such a worker pulls in the above"

    sed -i.bak '/^domain-outbox-worker/d' Cargo.toml
    dependencies >tree
    say "an application crate with Postgres brings $(grep -c . tree) crates"
    grep -q '^sqlx-postgres ' tree || die "an application crate has no Postgres"
    ! grep -E "^($unwanted)" tree || die "an application crate pulls in the above"
}

check_packages() {
    local crates crate version
    use_new_target
    cd "$clone"
    crates=$(published '.name + " " + .version')
    # shellcheck disable=SC2046 # a word for each crate
    cargo package --quiet $(published '"--package=" + .name')
    project from-packages
    depend_on 'version = "*"'
    echo '[patch.crates-io]' >>Cargo.toml
    while read -r crate version; do
        mkdir "$crate"
        tar -xf "$CARGO_TARGET_DIR/package/$crate-$version.crate" -C "$crate" --strip-components 1 -m
        [[ -s $crate/LICENSE-MIT && -s $crate/README.md ]] || die "$crate lacks its licence or README"
        echo "$crate = { path = \"$crate\" }" >>Cargo.toml
    done <<<"$crates"
    expect "Welcome, Ferris!" cargo run --quiet
}

check_git() {
    project from-git
    depend_on "git = \"file://$clone\""
    expect "Welcome, Ferris!" cargo run --quiet
}

check_outside() {
    project outside
    only_features domain-outbox-core postgres sqlite
    only_features domain-outbox-worker postgres sqlite testing
    only_features sqlx runtime-tokio postgres sqlite macros migrate
    cp "$clone/tests/outside/main.rs" src/main.rs
    expect '["now EUR #2"]' cargo run --quiet
    expect "1 passed" cargo test --quiet
    sed -i.bak 's/Sqlite/Postgres/g; s/BEGIN IMMEDIATE/BEGIN/g' src/main.rs
    # shellcheck disable=SC2016 # scripts/test sets the variable
    expect "1 passed" "$root/scripts/test" sh -c 'DATABASE_URL=$TEST_DATABASE_URL cargo test --quiet'
}

# Unoptimised, to reuse what `packages` has built. `lto` tries an optimised build.
check_install() {
    use_new_target
    cd "$work"
    cargo install --quiet --debug --git "file://$clone" --root installed domain-outbox-worker
    local worker=(installed/bin/outbox-worker --database-url sqlite://installed.db) migrations
    migrations=$(find "$clone/outbox-core/migrations/sqlite" -mindepth 1 -maxdepth 1 | grep -c '/[0-9]\{4\}[^/]*$')
    expect "version $migrations" "${worker[@]}" migrate
    "${worker[@]}" relay --until-idle --bullmq mail --bullmq-url "redis+unix://$work/absent"
    expect "bullmq:mail" "${worker[@]}" handlers
}

check_lto() {
    project handlers
    only_features domain-outbox-core sqlite
    only_features domain-outbox-worker sqlite cli
    only_features sqlx runtime-tokio sqlite
    sed 's/^async fn main/pub async fn story/' src/main.rs >src/lib.rs
    mkdir src/bin
    mv src/main.rs src/bin/publisher.rs
    sed -i.bak '/Worker/d' src/bin/publisher.rs
    echo 'outbox_worker::main!(handlers);' >src/bin/worker.rs
    printf '[profile.release]\nlto = "fat"\ncodegen-units = 1\nstrip = true\n' >>Cargo.toml
    # SQLite's C takes no part in LTO, and optimising it takes a minute.
    printf '[profile.release.package.libsqlite3-sys]\nopt-level = 0\n' >>Cargo.toml
    # The publisher has no worker, so only the library's handler can greet.
    cargo run --quiet --release --bin publisher
    expect "Welcome, Ferris!" cargo run --quiet --release --bin worker -- \
        --database-url sqlite://minimal.db run --until-idle
}
