# shellcheck shell=bash
# Builds the programs of an earlier commit from that commit's own source, and keeps them under
# target/revisions. The script that sources this defines `root`, `say` and `die`.

# The last release: format 1 of the schema, and protocol 1.
released_revision=57703ae

# share_dependencies FROM TO: copies what is built in one profile's folder, such as target/debug, to
# another. Our own crates lose their fingerprints, so cargo never takes one tree's code for another's.
share_dependencies() {
    local from=$1 to=$2
    mkdir -p "$to/deps"
    [[ -d $from/deps ]] || return 0
    cp -Rp "$from/.fingerprint" "$from/build" "$to"
    rm -rf "$to"/.fingerprint/{domain-outbox,outbox}-*
    find "$from/deps" -maxdepth 1 \( -name 'lib*' -o -name '*.d' \) ! -name 'liboutbox*' \
        -exec sh -c 'cp -p "$@" "$0"' "$to/deps" {} +
}

# build_revision REVISION PROFILE PREPARE CARGO_OPTION...: sets `revision_programs` to a folder with
# the programs that the options name. The function PREPARE is first called in the exported tree, with
# that folder. A build is kept until the options, the compiler or `prepared_from` change.
build_revision() {
    local profile=$2 prepare=$3 folder=$2 target=${CARGO_TARGET_DIR:-$root/target} commit key
    commit=$(git -C "$root" rev-parse --quiet --verify --short=12 "$1^{commit}") ||
        die "this clone has no commit '$1'; a shallow one needs \`git fetch --unshallow\`"
    shift 3
    [[ $profile != dev ]] || folder=debug
    key=$({ echo "$* ${prepared_from:-}" && rustc --version; } | cksum)
    mkdir -p "$target/revisions"
    target=$(cd "$target" && pwd)
    revision_programs=$target/revisions/$commit-$folder-${key%% *}
    [[ ! -d $revision_programs ]] || return 0

    say "building the programs of $commit"
    (
        work=$(mktemp -d "$target/revisions/building.XXXXXX")
        trap 'rm -rf "$work"' EXIT
        mkdir "$work/tree" "$work/programs"
        git -C "$root" archive "$commit" | tar -xm -C "$work/tree"
        share_dependencies "$target/$folder" "$work/target/$folder"
        cd "$work/tree"
        "$prepare" "$work/programs"
        CARGO_INCREMENTAL=0 cargo build --locked --profile "$profile" --target-dir "$work/target" "$@"
        find "$work/target/$folder" -maxdepth 1 -type f -perm -u+x -exec mv {} "$work/programs" \;
        [[ -d $revision_programs ]] || mv "$work/programs" "$revision_programs"
    ) >&2
}

# The release has no program that only publishes, so it gets two. Cargo finds them in src/bin.
add_publishers() {
    mkdir -p tests/src/bin tests/chaos/src/bin
    cp "$root/tests/fixtures/publisher.rs" tests/src/bin/fixture-publisher.rs
    cp -R "$root/tests/chaos/publisher" tests/chaos/src/bin/chaos-publisher
    cp docs/servers.md "$1"
}

# provide_released PROFILE: exports RELEASED_PROGRAMS, a folder with the release's workers and
# publishers, and its docs/servers.md. Build today's programs first, so that there is something to share.
provide_released() {
    local prepared_from
    prepared_from=$(cat "$root/tests/fixtures/publisher.rs" "$root"/tests/chaos/publisher/*.rs | cksum)
    # Naming a test resolves features as `cargo test --workspace` does, so no dependency is built again.
    build_revision "$released_revision" "$1" add_publishers --workspace --test checker \
        --bin=fixture-{worker,next,standalone,publisher} --bin=chaos-{postgres-worker,sqlite-worker,publisher}
    export RELEASED_PROGRAMS=$revision_programs
}
