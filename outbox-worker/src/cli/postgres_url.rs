//! What libpq or another driver takes in a URL, and sqlx does not.
//!
//! No text here repeats a value from the URL, or a name that could be a piece of its password.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{bail, ensure};

use crate::admin::{Finding, Level};

/// Every parameter that sqlx 0.9 reads, apart from `options[NAME]`.
const KNOWN: [&str; 18] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "ssl-mode",
    "ssl-root-cert",
    "statement-cache-capacity",
    "user",
];

/// The variable that names each file for TLS, and the parameters that hold over it.
const TLS_FILES: [(&str, &[&str]); 3] = [
    ("PGSSLROOTCERT", &["sslrootcert", "ssl-root-cert", "ssl-ca"]),
    ("PGSSLCERT", &["sslcert", "ssl-cert"]),
    ("PGSSLKEY", &["sslkey", "ssl-key"]),
];

pub(super) struct PostgresUrl<'u> {
    authority: &'u str,
    /// The path, the query and the fragment.
    rest: &'u str,
    parameters: Vec<(Cow<'u, str>, Cow<'u, str>)>,
}

impl<'u> PostgresUrl<'u> {
    /// Only splits it, as it must also take the URLs that do not parse.
    pub fn new(url: &'u str) -> Self {
        let url = url.split_once("://").map_or(url, |(_, url)| url);
        let (authority, rest) = url.split_at(url.find(['/', '?', '#']).unwrap_or(url.len()));
        let before_fragment = rest.split_once('#').map_or(rest, |(before, _)| before);
        let query = before_fragment.split_once('?').map_or("", |(_, query)| query);
        Self { authority, rest, parameters: form_urlencoded::parse(query.as_bytes()).collect() }
    }

    /// The last value of any of these parameters, which is the one that holds.
    fn value(&self, names: &[&str]) -> Option<&str> {
        let found = self.parameters.iter().rfind(|(name, _)| names.contains(&name.as_ref()));
        found.map(|(_, value)| value.as_ref())
    }

    /// Refuses the forms for which sqlx's own error would not say what to write.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            !self.rest.split('=').next().is_some_and(|path| path.contains('@')),
            "percent-encode / ? # and @ in its password"
        );
        let address = self.authority.rsplit('@').next().unwrap_or_default();
        let named = ["host", "hostaddr"].into_iter().filter_map(|name| self.value(&[name]));
        if named.chain([address]).any(|host| host.contains(',') && !host.starts_with('/')) {
            bail!("it has several hosts: write one, whose name or proxy leads to the primary");
        }
        if !self.authority.is_empty() && (address.is_empty() || address.starts_with(':')) {
            bail!(
                "a user or a port needs a host: for a Unix socket, write \
                 postgres://USER:PASSWORD@localhost/DATABASE?host=/DIRECTORY"
            );
        }
        ensure!(
            self.value(TLS_FILES[0].1) != Some("system"),
            "sslrootcert takes a file: for the system's authorities, leave out sslrootcert=system \
             and write sslmode=verify-full"
        );
        Ok(())
    }

    /// Names the setting behind "No such file or directory", if it is one of those for TLS.
    pub fn missing_tls_file(&self) -> Option<String> {
        // Each may also be the PEM text itself.
        let is_missing = |file: &str| !file.contains("-----BEGIN") && !Path::new(file).exists();
        TLS_FILES.iter().find_map(|(variable, names)| {
            let (setting, file) = match self.value(names) {
                Some(file) => (names[0], file.to_owned()),
                None => (*variable, std::env::var(variable).ok()?),
            };
            is_missing(&file).then(|| format!("{setting} names no file: correct it, or remove it"))
        })
    }

    /// A warning for each parameter that has no effect. `setting` is where the URL was given.
    pub fn ignored_parameters(&self, setting: &str) -> Vec<Finding> {
        let mut findings = Vec::new();
        // With an `?` or an `&` that was not encoded, the rest of a password reads as parameters.
        let mut may_be_secret = self.rest.contains('@');
        for (place, (name, _)) in (1..).zip(&self.parameters) {
            if !is_known(name) {
                let remedy = remedy(name);
                let text = if remedy.is_none() && (may_be_secret || !is_plain(name)) {
                    format!("parameter number {place} of {setting} is ignored")
                } else {
                    format!("the parameter {name} of {setting} is ignored")
                };
                let remedy = remedy.unwrap_or_else(|| {
                    "remove it or, for a setting of the server, write options=-cNAME%3DVALUE".into()
                });
                findings.push(Finding::new("url", Level::Warning, text).with_remedy(remedy));
            }
            may_be_secret |= name.to_lowercase().contains("password");
        }
        findings
    }
}

fn is_known(name: &str) -> bool {
    KNOWN.contains(&name) || name.starts_with("options[") && name.ends_with(']')
}

fn is_plain(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.[".contains(&byte))
}

/// What to write for a parameter of libpq, JDBC, Prisma or pgx, or for one that is misspelt.
fn remedy(name: &str) -> Option<String> {
    let bare = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let bare_name = bare(name);
    if let Some(known) = KNOWN.iter().find(|known| bare(known) == bare_name) {
        return Some(format!("write {known}=…"));
    }
    let remedy = match bare_name.as_str() {
        "schema" | "currentschema" | "searchpath" => "write options=-csearch_path%3DSCHEMA",
        "channelbinding" => {
            "there is no channel binding: remove it, and write sslmode=verify-full to verify the server"
        }
        "ssl" | "tls" | "requiressl" | "sslaccept" => {
            "write sslmode=verify-full, or sslmode=require"
        }
        "sslpassword" => "remove it, and give sslkey a key that is not encrypted",
        "username" => "write user=…",
        "database" => "write dbname=…",
        "passfile" => "set the variable PGPASSFILE",
        "fallbackapplicationname" => "write application_name=…",
        "connectionlimit" | "poolmaxconns" | "poolsize" => "give `run` the flag --pool-size",
        "connecttimeout" | "sockettimeout" | "pooltimeout" => {
            "remove it: the outbox keeps deadlines of its own"
        }
        "targetsessionattrs" | "targetservertype" => "remove it, and name the primary as the host",
        "statementcachesize" => "write statement-cache-capacity=…",
        "pgbouncer" => "remove it, and set PgBouncer's max_prepared_statements",
        _ => return None,
    };
    Some(remedy.into())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use sqlx::postgres::PgConnectOptions;
    use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

    use super::*;

    struct CountEvents(Arc<AtomicUsize>);

    impl<S: tracing::Subscriber> Layer<S> for CountEvents {
        fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
            self.0.fetch_add(
                event.fields().any(|field| field.name() == "key").into(),
                Ordering::Relaxed,
            );
        }
    }

    /// sqlx says so only in its log.
    fn sqlx_ignores(name: &str) -> bool {
        let warnings = Arc::new(AtomicUsize::new(0));
        let subscriber = tracing_subscriber::registry().with(CountEvents(Arc::clone(&warnings)));
        let url = format!("postgres://app:secret@localhost/shop?{name}=1");
        let parsed =
            tracing::subscriber::with_default(subscriber, || url.parse::<PgConnectOptions>());
        parsed.is_ok() && warnings.load(Ordering::Relaxed) > 0
    }

    #[test]
    fn the_known_parameters_are_those_of_sqlx() {
        let others = ["options[a]", "schema", "channel_binding", "connect_timeout", "sslpassword"];
        for name in KNOWN.into_iter().chain(others) {
            assert_eq!(is_known(name), !sqlx_ignores(name), "{name}");
        }
    }

    #[test]
    fn no_piece_of_a_password_is_named() {
        for url in [
            "postgres://localhost/shop?password=a&hunter2",
            "postgres://localhost/shop?password=a&hunter2=b",
            "postgres://localhost/shop?sslpassword=a&hunter2",
            "postgres://localhost/shop?password%3Dhunter2",
            "postgres://localhost/shop?pwd=hunter2",
            "postgres://app:1?hunter2=b@localhost/shop",
        ] {
            let findings = PostgresUrl::new(url).ignored_parameters("DATABASE_URL");
            assert!(!findings.is_empty(), "{url}");
            assert!(!format!("{findings:?}").contains("hunter2"), "{url}");
        }
    }

    #[test]
    fn what_sqlx_takes_is_not_refused() {
        for url in [
            "postgres://",
            "postgres:///shop?host=/run/a,b&user=app@server",
            "postgres://app:a,b@[::1]:5432/shop?options=-csearch_path%3Da,b",
            "postgres://app@%2Frun%2Fpostgresql/shop?sslrootcert=./system",
        ] {
            assert!(url.parse::<PgConnectOptions>().is_ok(), "{url}");
            let parts = PostgresUrl::new(url);
            assert!(
                parts.check().is_ok() && parts.ignored_parameters("DATABASE_URL").is_empty(),
                "{url}"
            );
        }
    }
}
