//! The certificates that a Redis URL names.

use redis::{ClientTlsConfig, TlsCertificates};
use rustls::crypto::{CryptoProvider, ring};

use super::url::RedisUrl;

pub(super) fn certificates(url: &RedisUrl) -> Result<Option<TlsCertificates>, String> {
    let read = |name: &str| {
        let file = url.parameters.get(name).map(|path| match std::fs::read(path) {
            _ if !url.tls => Err(format!("`{name}` needs TLS: write rediss://")),
            Ok(file) if pem::parse_many(&file).is_ok_and(|parts| !parts.is_empty()) => Ok(file),
            Ok(_) => Err(format!("its `{name}`, {path:?}, is not a PEM file")),
            Err(error) => Err(format!("cannot read its `{name}`, {path:?}: {error}")),
        });
        file.transpose()
    };
    let client_tls = match (read("cert")?, read("key")?) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
        (None, None) => None,
        _ => return Err("`cert` and `key` go together".into()),
    };
    let root_cert = read("cacert")?;
    if !url.tls {
        return Ok(None);
    }
    // The redis crate panics if the program links two providers and has chosen neither.
    if CryptoProvider::get_default().is_none() {
        // An error means that another thread has just chosen.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum ciphers, but sqlx uses it too and it builds quickly"
        )]
        ring::default_provider().install_default().ok();
    }
    Ok(Some(TlsCertificates { client_tls, root_cert: root_cert.or_else(system_roots) }))
}

/// bullmq-official switches the redis crate from these to a fixed list of public authorities.
fn system_roots() -> Option<Vec<u8>> {
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!(%error, "cannot read some of the system's certificates");
    }
    let roots: Vec<_> =
        found.certs.iter().map(|root| pem::Pem::new("CERTIFICATE", root.to_vec())).collect();
    (!roots.is_empty()).then(|| pem::encode_many(&roots).into_bytes())
}
