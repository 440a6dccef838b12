# shellcheck shell=bash
# Finds or installs Kafka, NATS and RabbitMQ. Each function sets the variable by which tests/rig starts one.

nats_version=v2.15.3

provide_tool() { has "$1" || { can_use_apt && apt_install "$2"; }; }

# copy_jars FOLDER: sets `jars` to a folder with the dependencies of its pom.xml.
copy_jars() {
    jars=$conda_root/jars-$(cksum <"$1/pom.xml" | cut -d ' ' -f 1)
    provide_tool javac default-jdk-headless || return
    [[ ! -d $jars ]] || return 0
    provide_tool mvn maven || return
    say "copying the jars of ${1#"$root"/} into $jars with Maven"
    mvn --quiet --batch-mode --file "$1/pom.xml" dependency:copy-dependencies "-DoutputDirectory=$jars.part" &&
        mv "$jars.part" "$jars"
}

provide_kafka() {
    local jars
    [[ -n ${TEST_KAFKA:-} ]] || { copy_jars "$root/tests/java" && export TEST_KAFKA=$jars; }
}

provide_nats() {
    local folder=$conda_root/nats-$nats_version
    [[ -z ${TEST_NATS:-} ]] || return 0
    if [[ ! -x $folder/nats-server ]]; then
        has go || { say "building a NATS server takes Go; or set TEST_NATS to a nats-server"; return 1; }
        say "building NATS $nats_version into $folder with Go"
        # Unoptimised, which halves the time that it takes.
        CGO_ENABLED=0 GOBIN=$folder go install -gcflags 'all=-N -l' \
            "github.com/nats-io/nats-server/v2@$nats_version" || return
    fi
    export TEST_NATS=$folder/nats-server
}

provide_rabbitmq() {
    local conda=$conda_root/rabbitmq debian=/usr/lib/rabbitmq/bin/rabbitmq-server
    [[ -z ${TEST_RABBITMQ:-} ]] || return 0
    if [[ ! -d $conda && ! -x $debian ]]; then
        if has micromamba; then
            conda_install micromamba rabbitmq 'rabbitmq-server>=4'
        else
            can_use_apt && apt_install rabbitmq-server
        fi || return
    fi
    if [[ -d $conda ]]; then
        export TEST_RABBITMQ=$conda/lib/rabbitmq/sbin/rabbitmq-server TEST_ERLANG=$conda/bin
    else
        export TEST_RABBITMQ=$debian
    fi
}

# A test whose broker is still missing fails on Debian, and is left out elsewhere.
provide_brokers() {
    provide_kafka >&2 || say "cannot install Kafka, which takes Java 17 and Maven"
    provide_nats >&2 || say "cannot install NATS"
    provide_rabbitmq >&2 || say "cannot install RabbitMQ"
    # The Kafka connector builds librdkafka against these.
    if can_use_apt && ! { has make && has pkg-config && pkg-config --exists openssl zlib; }; then
        apt_install g++ make pkg-config libssl-dev zlib1g-dev >&2 || say "cannot install what librdkafka needs"
    fi
}
