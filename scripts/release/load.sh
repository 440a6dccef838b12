# shellcheck shell=bash
# The long runs under load. Sourced by scripts/check-release.

check_million() {
    # `--ignored` takes only the cases that the ordinary tier leaves out.
    scripts/test cargo test --workspace --no-fail-fast --test conformance --test faults --test brokers -- --ignored
}

check_oldest() {
    provide_conda_servers
    [[ -n ${TEST_OLDEST_POSTGRES:-} ]] ||
        die "install micromamba, or set TEST_OLDEST_POSTGRES to the folder of Postgres 13's programs"
    # scripts/test starts the first Postgres on PATH.
    export PATH=$TEST_OLDEST_POSTGRES:$PATH
    unset TEST_DATABASE_URL
    postgres --version
    scripts/test cargo test --workspace --test conformance -- ::postgres
}

check_chaos() {
    scripts/chaos --seconds 240 --drain-seconds 300
}

# caught MUTANT VIOLATION OPTION...: a mutant that fails to build or to start has not been caught.
caught() {
    local log=$work/$1.log status=0
    scripts/chaos --mutant "$1" "${@:3}" 2>&1 | tee "$log" || status=$?
    ((status == 1)) && grep -Eq "$2" "$log" && return
    say "the mutant $1 must fail with $2, and ended with status $status"
    return 1
}

check_mutants() {
    local script name status=0
    for script in tests/chaos/mutants/*.sed; do
        name=$(basename "$script" .sed)
        case $name in
            no-generation-check)
                caught "$name" 'NeverRan|EffectDoubled|EffectMissing' --setup postgres --seed 1 --faults 135 ;;
            no-reoffer) caught "$name" Stuck --setup redis --seed 1 --seconds 10 --drain-seconds 20 ;;
            shared-limit) caught "$name" Stalled --setup postgres --seed 1 --seconds 5 --faults 0 ;;
            *) say "add the mutant $name to scripts/release/load.sh" && false ;;
        esac || status=1
    done
    return "$status"
}

check_upgrade() {
    scripts/upgrade --long
}
