use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{BrokerKind, Layout, Ports};

const CLUSTER_ID: &str = "b3V0Ym94LXJpZy1rYWZrYQ";

/// Writes a node's properties, and formats its storage if that is new.
pub(super) async fn command(layout: &Layout<'_>) -> Result<Command> {
    let file = layout.folder.join("server.properties");
    fs::write(&file, properties(layout)?)?;
    if !layout.folder.join("data").exists() {
        let mut format = java("kafka.tools.StorageTool", true)?;
        format.args(["format", "--cluster-id", CLUSTER_ID, "--config"]).arg(&file);
        if let Some(login) = layout.login {
            let user = format!("SCRAM-SHA-512=[name={},password={}]", login.user, login.password);
            format.args(["--add-scram", &user]);
        }
        let output = tokio::task::spawn_blocking(move || format.output()).await?;
        let output = output.context("cannot run java")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    // A lone node with no login is the benchmarks', and has time for the optimising compiler.
    let mut server = java("kafka.Kafka", layout.login.is_some() || layout.ports.len() > 1)?;
    server.arg(file);
    Ok(server)
}

fn java(class: &str, is_short_lived: bool) -> Result<Command> {
    let mut java = Command::new("java");
    if is_short_lived {
        java.arg("-XX:TieredStopAtLevel=1");
    }
    java.args(["-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp"]);
    java.arg(BrokerKind::Kafka.installation()?.join("*")).arg(class);
    Ok(java)
}

fn properties(Layout { node, ports, folder, login }: &Layout<'_>) -> Result<String> {
    let Ports { plain, advertised, tls, cluster, control } = ports[*node];
    let voters =
        ports.iter().enumerate().map(|(node, ports)| format!("{node}@127.0.0.1:{}", ports.control));
    let voters = Vec::from_iter(voters).join(",");
    let (replicas, in_sync, folder) = (ports.len(), ports.len().min(2), folder.display());
    let (mut listener, mut secured) = (String::new(), String::new());
    if let Some(login) = login {
        let key = fs::read_to_string(&login.certificates.key)?;
        fs::write(
            format!("{folder}/own.pem"),
            key + &fs::read_to_string(&login.certificates.certificate)?,
        )?;
        listener = format!(",TLS://127.0.0.1:{tls}");
        secured = format!(
            "ssl.keystore.type=PEM
             ssl.keystore.location={folder}/own.pem
             sasl.enabled.mechanisms=SCRAM-SHA-512
             listener.name.tls.scram-sha-512.sasl.jaas.config=\
                 org.apache.kafka.common.security.scram.ScramLoginModule required;"
        );
    }
    // The times are short, so that a node that is gone is soon taken for gone.
    Ok(format!(
        "node.id={node}
         process.roles=broker,controller
         log.dirs={folder}/data
         controller.quorum.voters={voters}
         controller.listener.names=CONTROLLER
         inter.broker.listener.name=CLUSTER
         listener.security.protocol.map=PLAIN:PLAINTEXT,CLUSTER:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SASL_SSL
         listeners=PLAIN://127.0.0.1:{plain},CLUSTER://127.0.0.1:{cluster},CONTROLLER://127.0.0.1:{control}{listener}
         advertised.listeners=PLAIN://127.0.0.1:{advertised},CLUSTER://127.0.0.1:{cluster}{listener}
         min.insync.replicas={in_sync}
         offsets.topic.replication.factor={replicas}
         offsets.topic.num.partitions=1
         transaction.state.log.replication.factor={replicas}
         transaction.state.log.min.isr={in_sync}
         transaction.state.log.num.partitions=1
         share.coordinator.state.topic.replication.factor={replicas}
         group.initial.rebalance.delay.ms=0
         group.min.session.timeout.ms=1000
         broker.heartbeat.interval.ms=500
         broker.session.timeout.ms=4000
         replica.lag.time.max.ms=5000
         log.cleaner.dedupe.buffer.size=4000000
         {secured}"
    ))
}
