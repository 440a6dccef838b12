//! librdkafka's properties: ours, and the user's over them.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

const COMMON: &[(&str, &str)] = &[
    // A misspelt topic is to be named, not made.
    ("allow.auto.create.topics", "false"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    // Each of these is how long it takes to get over a broker that is silent or has come back.
    ("socket.timeout.ms", "15000"),
    ("socket.connection.setup.timeout.ms", "10000"),
    ("reconnect.backoff.max.ms", "2000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    // Over the largest event, so that the topic's own limit decides.
    ("message.max.bytes", "9000000"),
];

const PRODUCER: &[(&str, &str)] = &[
    ("acks", "all"),
    ("enable.idempotence", "true"),
    // Java's hash. librdkafka's own would put a key in another partition.
    ("partitioner", "murmur2_random"),
    // The worker has made the batch already.
    ("linger.ms", "0"),
    // Under a topic's default limit, which is for a whole batch.
    ("batch.size", "500000"),
    ("message.timeout.ms", "15000"),
    ("request.timeout.ms", "10000"),
];

const CONSUMER: &[(&str, &str)] = &[
    ("auto.offset.reset", "earliest"),
    // Offsets are stored once their events are committed, and only stored ones go to Kafka.
    ("enable.auto.offset.store", "false"),
    ("enable.auto.commit", "true"),
    ("auto.commit.interval.ms", "1000"),
    // How long the partitions of a worker that has died stay unread.
    ("session.timeout.ms", "15000"),
    ("heartbeat.interval.ms", "1000"),
    // What is read ahead, and how soon that goes on once there is room again.
    ("queued.max.messages.kbytes", "16384"),
    ("queued.min.messages", "20000"),
    ("fetch.queue.backoff.ms", "10"),
];

/// The properties that the promises rest on, with the values that they may be given.
const FIXED: &[(&str, &[&str])] = &[
    ("acks", &["all", "-1"]),
    ("request.required.acks", &["all", "-1"]),
    ("enable.auto.offset.store", &["false"]),
    ("enable.auto.commit", &["true"]),
    ("auto.commit.enable", &["true"]),
    ("delivery.report.only.error", &["false"]),
    (
        "partitioner",
        &["murmur2_random", "murmur2", "consistent_random", "consistent", "fnv1a_random", "fnv1a"],
    ),
    ("transactional.id", &[]),
];

/// Names of one property. librdkafka is given properties in no order, so ours must give way by name.
const ALIASES: &[(&str, &str)] = &[
    ("request.required.acks", "acks"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("metadata.broker.list", "bootstrap.servers"),
];

pub(crate) struct Configs {
    pub producer: ClientConfig,
    pub consumer: ClientConfig,
}

impl Configs {
    pub fn new(
        brokers: &str,
        options: &BTreeMap<String, String>,
        service: &str,
    ) -> Result<Self, String> {
        let brokers = addresses(brokers)?;
        options.iter().try_for_each(|(name, value)| check_option(name, value))?;
        let config = |own: &[(&str, &str)]| {
            let mut config = ClientConfig::new();
            let general = [("bootstrap.servers", brokers.as_str()), ("client.id", service)];
            for &(name, value) in COMMON.iter().chain(&general).chain(own) {
                config.set(name, value);
            }
            for (name, value) in options {
                let alias = ALIASES.iter().find(|(alias, _)| alias == name);
                config.set(alias.map_or(name.as_str(), |(_, name)| name), value);
            }
            let is_debugged = options.contains_key("debug");
            config.set_log_level(if is_debugged {
                RDKafkaLogLevel::Debug
            } else {
                RDKafkaLogLevel::Warning
            });
            config
        };
        let consumer = config(&[CONSUMER, &[("group.id", service)]].concat());
        Ok(Self { producer: config(PRODUCER), consumer })
    }
}

fn addresses(brokers: &str) -> Result<String, String> {
    let addresses = Vec::from_iter(brokers.split(',').map(str::trim).filter(|one| !one.is_empty()));
    let is_stray =
        |character: char| !character.is_ascii_alphanumeric() && !"._-:[]".contains(character);
    if addresses.is_empty() || addresses.iter().any(|address| address.contains(is_stray)) {
        return Err(
            "write each broker as HOST:PORT, with commas between them. TLS and a password \
                    are options, such as security.protocol=sasl_ssl"
                .into(),
        );
    }
    Ok(addresses.join(","))
}

/// No error has the value, or a name that is not surely one, as either may be a password.
fn check_option(name: &str, value: &str) -> Result<(), String> {
    let is_plain =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._".contains(&byte);
    if name.is_empty() || !name.bytes().all(is_plain) {
        return Err("an option's name is not that of a property, such as sasl.username".into());
    }
    // librdkafka also takes a topic's properties with this before them.
    let bare = name.strip_prefix("topic.").unwrap_or(name);
    if let Some((_, allowed)) = FIXED.iter().find(|(fixed, _)| *fixed == bare)
        && !allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(value))
    {
        let rule = if allowed.is_empty() { "unset".into() } else { allowed.join(" or ") };
        return Err(format!(
            "the option {name} must be {rule}, or events could be lost or out of order"
        ));
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => Err(format!(
            "librdkafka has no option {name}; its names are not all those of Java's client"
        )),
        Err(_) => Err(format!("librdkafka does not take that value for the option {name}")),
    }
}

/// TOML reads `sasl.username = ".."` as a table in a table, and this joins the names again.
pub(crate) fn flatten(
    prefix: &str,
    table: toml::Table,
    options: &mut BTreeMap<String, String>,
) -> Result<(), String> {
    for (key, value) in table {
        let name = format!("{prefix}{key}");
        let value = match value {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Boolean(flag) => flag.to_string(),
            toml::Value::Table(inner) => {
                flatten(&format!("{name}."), inner, options)?;
                continue;
            }
            _ => return Err(format!("put the value of the option {name:?} in quotes")),
        };
        options.insert(name, value);
    }
    Ok(())
}
