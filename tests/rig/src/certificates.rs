use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::server::unprivileged;

/// An authority of its own, and a certificate from it for 127.0.0.1 that servers and clients share.
#[derive(Debug)]
pub struct Certificates {
    /// The authority's certificate.
    pub authority: String,
    /// The certificate that it signed.
    pub certificate: String,
    /// That certificate's key.
    pub key: String,
    _folder: TempDir,
}

impl Certificates {
    /// Makes them with `openssl`, as the user that Postgres runs as.
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix_in("outbox-certificates.", "/tmp")?;
        let common = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
        for particular in [
            "-subj /CN=authority -keyout ca.key -out ca.pem",
            "-subj /CN=server -keyout own.key -out own.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ] {
            let words = common.split_whitespace().chain(particular.split_whitespace());
            let made = unprivileged("openssl", folder.path())?.args(words).output();
            let made = made.context("cannot run openssl")?;
            ensure!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        }
        let [authority, certificate, key] = ["ca.pem", "own.pem", "own.key"]
            .map(|name| folder.path().join(name).display().to_string());
        Ok(Self { authority, certificate, key, _folder: folder })
    }
}
