use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use rustix::process::Signal;

use super::{BrokerKind, Layout, Login, Ports};
use crate::Server;

/// A program that finds Erlang's, which conda-forge keeps off `PATH`.
fn with_erlang(program: &Path) -> Result<Command> {
    let usual = env::var_os("PATH").unwrap_or_default();
    let folders =
        env::var_os("TEST_ERLANG").map(Into::into).into_iter().chain(env::split_paths(&usual));
    let mut command = Command::new(program);
    command.env("PATH", env::join_paths(folders)?);
    Ok(command)
}

/// Erlang would otherwise start one that outlives the nodes.
pub(super) async fn port_mapper(port: u16, folder: &Path) -> Result<Server> {
    let mut epmd = with_erlang(Path::new("epmd"))?;
    epmd.args(["-d", "-address", "127.0.0.1", "-port", &port.to_string()]);
    Server::start(epmd, folder.join("epmd.log"), "epmd running", Signal::KILL).await
}

pub(super) fn command(Layout { node, ports, folder, login }: &Layout<'_>) -> Result<Command> {
    let Ports { plain, tls, cluster, .. } = ports[*node];
    let name = |node| format!("node{node}@localhost");
    // The size is under an event's largest, so that the server can be seen to refuse one.
    let mut text = format!(
        "listeners.tcp.default = 127.0.0.1:{plain}
         distribution.listener.interface = 127.0.0.1
         net_ticktime = 8
         max_message_size = 1048576
         log.console = true
         log.file = false
        "
    );
    if ports.len() > 1 {
        text += "cluster_formation.peer_discovery_backend = classic_config\n";
        for other in 0..ports.len() {
            text += &format!("cluster_formation.classic_config.nodes.{other} = {}\n", name(other));
        }
    }
    if let Some(Login { certificates, user, password }) = login {
        let definitions = folder.join("users.json");
        let users = [("guest", "guest"), (*user, *password)];
        let rights = users.map(|(user, _)| {
            format!(r#"{{"user": "{user}", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}}"#)
        });
        let users = users.map(|(user, password)| {
            format!(r#"{{"name": "{user}", "password": "{password}", "tags": []}}"#)
        });
        let (users, rights) = (users.join(","), rights.join(","));
        fs::write(
            &definitions,
            format!(
                r#"{{"vhosts": [{{"name": "/"}}], "users": [{users}], "permissions": [{rights}]}}"#
            ),
        )?;
        text += &format!(
            "listeners.ssl.default = 127.0.0.1:{tls}
             ssl_options.certfile = {}
             ssl_options.keyfile = {}
             ssl_options.verify = verify_none
             load_definitions = {}
            ",
            certificates.certificate,
            certificates.key,
            definitions.display()
        );
    }
    let file = folder.join("rabbitmq.conf");
    fs::write(&file, Vec::from_iter(text.lines().map(str::trim)).join("\n"))?;
    let mut command = with_erlang(&BrokerKind::RabbitMq.installation()?)?;
    command
        .current_dir(folder)
        .env("HOME", folder)
        .env("ERL_EPMD_PORT", ports[0].control.to_string())
        .env("RABBITMQ_NODENAME", name(*node))
        .env("RABBITMQ_DIST_PORT", cluster.to_string())
        .env("RABBITMQ_ERLANG_COOKIE", format!("rig{}", ports[0].control))
        .env("RABBITMQ_CONFIG_FILE", file)
        .env("RABBITMQ_ENABLED_PLUGINS_FILE", folder.join("plugins"))
        .env("RABBITMQ_MNESIA_BASE", folder.join("data"))
        .env("RABBITMQ_LOG_BASE", folder)
        // With this the script becomes the server, so that a signal reaches it.
        .env("RABBITMQ_ALLOW_INPUT", "true")
        .env(
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
            "-noinput +S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
        );
    Ok(command)
}
