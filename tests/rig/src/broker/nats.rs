use std::fs;
use std::process::Command;

use anyhow::Result;

use super::{BrokerKind, Layout, Login, Ports};

pub(super) fn command(Layout { node, ports, folder, login }: &Layout<'_>) -> Result<Command> {
    let Ports { plain, cluster, .. } = ports[*node];
    let mut text = format!(
        "server_name: node{node}
         listen: \"127.0.0.1:{plain}\"
         jetstream {{ store_dir: {folder:?} }}
        "
    );
    if ports.len() > 1 {
        let routes =
            Vec::from_iter(ports.iter().map(|ports| format!("nats://127.0.0.1:{}", ports.cluster)));
        // Not advertised, or clients would find their way round the proxies.
        text += &format!(
            "cluster {{ name: rig, listen: \"127.0.0.1:{cluster}\", no_advertise: true, routes: {routes:?} }}\n"
        );
    }
    if let Some(Login { certificates, user, password }) = login {
        let (certificate, key) = (&certificates.certificate, &certificates.key);
        text += &format!(
            "tls {{ cert_file: {certificate:?}, key_file: {key:?} }}
             allow_non_tls: true
             authorization {{ users: [{{ user: guest, password: guest }}, {{ user: {user:?}, password: {password:?} }}] }}
             no_auth_user: guest
            "
        );
    }
    let file = folder.join("nats.conf");
    fs::write(&file, text)?;
    let mut command = Command::new(BrokerKind::Nats.installation()?);
    command.arg("--config").arg(file);
    Ok(command)
}
