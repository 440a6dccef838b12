# shellcheck shell=bash
# The feature matrix. Sourced by scripts/check-release.

# Beside each feature alone, the sets that users are likely to pick. A crate gets those whose features it has.
feature_sets=(postgres,cli postgres,redis sqlite,cli,bullmq postgres,cli,nats
    {postgres,sqlite},cli,dashboard,telemetry)

check_features() {
    local matrix crate features failures=''
    # One that begins with `__` is private, and only other features turn it on.
    matrix=$(published "(.features | keys - [\"default\"] | map(select(startswith(\"__\") | not))) as \$all | .name + \" \" + (\"\", \$all[],
        (\"${feature_sets[*]}\" | split(\" \")[] | select(split(\",\") - \$all == [])))")
    while read -r crate features; do
        say "$crate with only [$features]"
        cargo clippy --quiet --locked -p "$crate" --no-default-features --features "$features" -- -D warnings ||
            failures+=$'\n'"    $crate [$features]"
    done <<<"$matrix"
    [[ -z $failures ]] || die "clippy fails on:$failures"
}
