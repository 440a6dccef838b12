# shellcheck shell=bash
# The public API against the last release. Sourced by scripts/check-release.

last_release=57703ae

# Unoptimised, as that builds several times sooner and the crates to check are small.
provide_semver_checks() {
    local prefix=$conda_root/semver-checks
    find_program cargo-semver-checks "$prefix/bin" && return
    say "building cargo-semver-checks into $prefix"
    cargo install --quiet --locked --debug --root "$prefix" cargo-semver-checks@0.51.0
    find_program cargo-semver-checks "$prefix/bin"
}

# describe_api CRATE FILE FEATURES: writes rustdoc's JSON. cargo-semver-checks would build every
# dependency again for it, and so would cargo if more than rustdoc saw RUSTC_BOOTSTRAP.
describe_api() {
    local library
    library=$(published "select(.name == \"$1\") | .targets[] | select(.kind == [\"lib\"]) | .name")
    printf '#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@"\n' >"$work/rustdoc"
    chmod +x "$work/rustdoc"
    # Cargo takes pages that are already there to mean that rustdoc need not run.
    rm -rf "${CARGO_TARGET_DIR:?}/doc/$library"
    RUSTDOC=$work/rustdoc cargo rustdoc --quiet -p "$1" --lib --features "$3" -- --cap-lints allow \
        -Z unstable-options --output-format json --document-private-items --document-hidden-items
    mv "$CARGO_TARGET_DIR/doc/$library.json" "$2"
}

# The features of a crate, and its default ones as `default/NAME`.
features_of() {
    published "select(.name == \"$1\") | .features | (keys[], \"default/\" + .default[])" | sort
}

# cargo-semver-checks reads one crate at a time, so it reports an item that is now re-exported from
# another as missing. Such a finding passes only if tests/released/api.rs imports that very path,
# as the compiler then holds the item to its released signatures.
only_reexports() {
    local findings finding status=0
    findings=$(awk '/^Failed in:/ { inside = 1; next } !/^  / { inside = 0 } inside' "$1")
    [[ -n $findings ]] || return 1
    ! grep '^--- failure' "$1" | grep -Ev '^--- failure (struct|module)_missing:' || return 1
    while read -r finding; do
        if [[ $finding =~ ^(struct|mod)\ ([A-Za-z_:]+),\ previously ]] &&
            grep -qxF "use ${BASH_REMATCH[2]};" tests/released/api.rs; then
            say "${BASH_REMATCH[2]} is left to tests/released/api.rs"
        else
            say "breaks the last release: $finding"
            status=1
        fi
    done <<<"$findings"
    return "$status"
}

check_semver() {
    local old=$work/$last_release crate features lost status=0
    provide_semver_checks
    cargo check --quiet --locked --workspace --test released-api
    mkdir -p "$old"
    git archive "$last_release" | tar -x -C "$old"
    # Cargo tells workspace members apart by version, not by folder, and both trees share a target folder.
    sed -i.bak 's/^\(version = "[^"]*\)"$/\1+released"/' "$old/Cargo.toml"
    for crate in domain-outbox-core domain-outbox-worker; do
        (cd "$old" && features_of "$crate") >"$work/features"
        lost=$(features_of "$crate" | comm -13 - "$work/features")
        [[ -z $lost ]] || die "$crate has lost these features: $lost"

        features=$(grep -v / "$work/features" | paste -sd, -)
        (cd "$old"; describe_api "$crate" "$work/old.json" "$features")
        describe_api "$crate" "$work/new.json" "$features"
        cargo-semver-checks semver-checks --color never --release-type minor \
            --baseline-rustdoc "$work/old.json" --current-rustdoc "$work/new.json" | tee "$work/findings" ||
            only_reexports "$work/findings" || status=1
    done
    return "$status"
}
