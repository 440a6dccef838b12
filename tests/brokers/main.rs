//! One suite for Kafka, NATS and RabbitMQ, on real servers and against clients of other makers.

/// Lists cases that take a [`BrokerKind`](outbox_rig::BrokerKind) too, each for every broker.
macro_rules! broker_cases {
    ($($name:ident $(: $($option:ident)+)?),+ $(,)?) => {
        pub const CASES: &[outbox_tests::Case] = &[$(
            broker_cases!(@one $name Kafka "kafka" $($($option)+)?),
            broker_cases!(@one $name Nats "nats" $($($option)+)?),
            broker_cases!(@one $name RabbitMq "rabbitmq" $($($option)+)?),
        )+];
    };
    (@one $name:ident $kind:ident $word:literal $($option:ident)*) => {
        outbox_tests::Case::new(module_path!(), concat!(stringify!($name), "::", $word), |outbox| {
            Box::pin($name(outbox, outbox_rig::BrokerKind::$kind))
        })
        .needs_broker(outbox_rig::BrokerKind::$kind)
        $(.$option())*
    };
}

mod chaos;
mod crossing;
mod operating;
mod particular;
mod place;
mod receiving;
mod sending;
mod settings;
mod support;

fn main() -> std::process::ExitCode {
    let verdict = outbox_tests::run_suite(
        support::STANDALONE,
        &[
            sending::CASES,
            receiving::CASES,
            crossing::CASES,
            operating::CASES,
            particular::CASES,
            settings::CASES,
            chaos::CASES,
        ],
    );
    place::stop_shared_brokers();
    verdict
}
