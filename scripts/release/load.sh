# shellcheck shell=bash
# The long runs under load. Sourced by scripts/check-release.

check_million() {
    # `--ignored` takes only the cases that the ordinary tier leaves out.
    scripts/test cargo test --workspace --no-fail-fast --test conformance --test faults -- --ignored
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
            *) say "add the mutant $name to scripts/release/load.sh" && false ;;
        esac || status=1
    done
    return "$status"
}

check_upgrade() {
    scripts/upgrade --long
}
