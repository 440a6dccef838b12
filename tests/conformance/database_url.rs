//! What other drivers take in a Postgres URL is honoured, named as ignored, or refused with the remedy.

use serde_json::Value;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpStream, UnixListener};
use url::Url;

use crate::support::*;

cases![
    every case: postgres_only;
    every_command_names_the_ignored_parameters,
    doctor_names_them_even_when_it_cannot_connect,
    the_errors_say_what_to_write,
    the_advised_form_reaches_a_socket,
];

const SECRET: &str = "s3cret-hunter2";

fn url_with(outbox: &Outbox, parameters: &[(&str, &str)]) -> Result<Url> {
    let mut url = Url::parse(outbox.database().url())?;
    url.query_pairs_mut().extend_pairs(parameters);
    Ok(url)
}

async fn every_command_names_the_ignored_parameters(outbox: &Outbox) -> Result<()> {
    let ignored = [
        ("schema", "options=-csearch_path%3D"),
        ("currentSchema", "options=-csearch_path%3D"),
        ("channel_binding", "sslmode=verify-full"),
        ("ApplicationName", "application_name="),
        ("statement_timeout", "options=-c"),
        ("sslpassword", "not encrypted"),
    ];
    let url = url_with(outbox, &ignored.map(|(name, _)| (name, SECRET)))?;
    for command in [
        outbox.cli(["migrate"]),
        outbox.cli(["status", "--json"]),
        outbox.cli(["dead", "list"]),
        outbox.cli(["relay", "--until-idle"]),
        outbox.worker(WORKER).args(["--until-idle"]),
    ] {
        let output =
            command.env("DATABASE_URL", url.as_str()).env("RUST_LOG", "debug").run().await?;
        for (name, remedy) in ignored {
            let names_it = |line: &&str| line.contains(&format!("parameter {name} of"));
            let lines = Vec::from_iter(output.stderr.lines().filter(names_it));
            assert!(matches!(lines[..], [line] if line.contains(remedy)), "{name}: {lines:?}");
        }
        assert!(!output.stdout.contains("ignored"));
        assert!(!(output.stdout + &output.stderr).contains(SECRET));
    }

    let listening = outbox.worker(WORKER).env("OUTBOX_LISTEN_URL", url.as_str()).drain().await?;
    assert_mentions(&listening.stderr, &["parameter schema of --listen-url"]);

    let url = url_with(outbox, &[("application_name", "a"), ("options[lock_timeout]", "9s")])?;
    let status = outbox.cli(["status"]).env("DATABASE_URL", url.as_str());
    assert_eq!(status.env("RUST_LOG", NO_SLOWNESS).run().await?.stderr, "");
    Ok(())
}

async fn doctor_names_them_even_when_it_cannot_connect(outbox: &Outbox) -> Result<()> {
    for (connects, extra) in [(true, "application_name"), (false, "dbname")] {
        let url = url_with(outbox, &[("schema", "app"), (extra, "absent")])?;
        let doctor = outbox.cli(["doctor", "--json"]).env("DATABASE_URL", url.as_str());
        let report: Value = serde_json::from_str(&doctor.output().await?.stdout)?;
        assert_eq!(report["healthy"], connects);
        let finding = element(&report["findings"], "check", "url")?;
        assert_eq!(finding["level"], "warning");
        assert_mentions(&finding.to_string(), &["parameter schema of", "options=-csearch_path%3D"]);
    }
    Ok(())
}

async fn the_errors_say_what_to_write(outbox: &Outbox) -> Result<()> {
    let own = Url::parse(outbox.database().url())?;
    let (host, port) = (own.host_str().context("no host")?, own.port().unwrap_or(5432));
    let folder = outbox.folder().display();
    for (rest, advice) in [
        (format!("/shop?host={folder}"), "@localhost/DATABASE?host=/DIRECTORY"),
        (format!(":{port}/shop?host={folder}"), "@localhost/DATABASE?host=/DIRECTORY"),
        (format!("{host}:{port},{host}:{port}/shop"), "several hosts: write one"),
        (format!("{host},{host}:{port}/shop"), "several hosts: write one"),
        (format!("{host}:{port}/shop?host={host},{host}"), "several hosts: write one"),
        (format!("{host}:{port}/shop?sslrootcert=system"), "write sslmode=verify-full"),
        (
            format!("{host}:{port}/shop?sslmode=verify-full&sslrootcert=absent.pem"),
            "sslrootcert names no file",
        ),
    ] {
        let url = format!("postgres://app:{SECRET}@{rest}");
        let refusal = outbox.cli(["status"]).env("DATABASE_URL", url).refusal().await?;
        assert_mentions(&refusal, &[advice]);
        assert!(refusal.lines().count() == 1 && !refusal.contains(SECRET), "{refusal}");
    }
    Ok(())
}

async fn the_advised_form_reaches_a_socket(outbox: &Outbox) -> Result<()> {
    let server = Url::parse(outbox.database().url())?;
    let (host, port) = (server.host_str().context("no host")?, server.port().unwrap_or(5432));
    let socket = UnixListener::bind(outbox.folder().join(format!(".s.PGSQL.{port}")))?;
    let mut connections = 0;
    let forward = async {
        let mut open = tokio::task::JoinSet::new();
        loop {
            let mut client = socket.accept().await?.0;
            let mut postgres = TcpStream::connect((host, port)).await?;
            connections += 1;
            open.spawn(async move { copy_bidirectional(&mut client, &mut postgres).await });
        }
    };
    let mut url = url_with(outbox, &[("host", &outbox.folder().to_string_lossy())])?;
    url.set_host(Some("localhost"))?;
    tokio::select! {
        failed = forward => return failed,
        output = outbox.cli(["status"]).env("DATABASE_URL", url.as_str()).run() => output?,
    };
    assert!(connections > 0);
    Ok(())
}
