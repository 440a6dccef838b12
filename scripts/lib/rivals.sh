# shellcheck shell=bash
# Installs and builds the programs of bench/rivals. Sourced by scripts/bench.

# The rivals for Node need 22.18 or later, which Debian 12 does not have.
provide_recent_node() {
    local program
    for program in "$(command -v node)" "$conda_root/node-22/bin/node"; do
        if [[ -x $program && $("$program" --version) =~ ^v([0-9]+)\.([0-9]+) ]] &&
            ((BASH_REMATCH[1] * 100 + BASH_REMATCH[2] >= 2218)); then
            export PATH=${program%/*}:$PATH
            return
        fi
    done
    has micromamba && conda_install micromamba node-22 'nodejs>=22.18,<23' >&2 &&
        export PATH=$conda_root/node-22/bin:$PATH
}

# provide_rivals FOLDER: builds them there, and sets the variable by which the benchmarks find them.
provide_rivals() {
    local sources=$root/bench/rivals
    export BENCH_RIVALS=$1
    mkdir -p "$BENCH_RIVALS"
    provide_recent_node || die "the rivals need Node 22.18 or later; --no-rivals leaves them out"
    has go || die "River needs Go; --no-rivals leaves the rivals out"
    cp -R "$sources/node" "$BENCH_RIVALS"
    npm install --prefix "$BENCH_RIVALS/node" --ignore-scripts --no-audit --no-fund --loglevel error >&2
    go build -C "$sources/river" -o "$BENCH_RIVALS/river"
    cargo build --release --locked --manifest-path "$sources/rust/Cargo.toml" --target-dir "$BENCH_RIVALS"
}
