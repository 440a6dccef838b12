//! The connection that a worker's sinks and sources share.

use std::path::PathBuf;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::context::{GetStreamByNameErrorKind, GetStreamErrorKind};
use async_nats::jetstream::stream::Stream;
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Client, ConnectOptions, ServerAddr};
use outbox_broker::within;
use percent_encoding::percent_decode_str;
use tokio::sync::Mutex;

use crate::Nats;

pub(crate) const ASK_DEADLINE: Duration = Duration::from_secs(5);
pub(crate) const SEND_DEADLINE: Duration = Duration::from_secs(15);
/// A connection is given up after two pings with no answer.
const PING_EVERY: Duration = Duration::from_secs(5);

enum Login {
    Password(String, String),
    Token(String),
}

#[doc(hidden)]
pub struct Link {
    pub(crate) service: String,
    /// Without their logins, which the client would put in its log.
    servers: Vec<ServerAddr>,
    login: Option<Login>,
    ca_file: Option<PathBuf>,
    credentials_file: Option<PathBuf>,
    connection: Mutex<Option<(Client, Context)>>,
}

impl Link {
    /// No error quotes a URL, as it may hold a password.
    pub(crate) fn new(settings: &Nats, service: &str) -> Result<Self, String> {
        const FORM: &str = "write each URL as nats://[USER:PASSWORD@]HOST[:PORT] or with tls://, and \
                            percent-encode any of @ , / ? # in the password";
        let (mut servers, mut login) = (Vec::new(), None);
        for text in settings.url.split(',').map(str::trim).filter(|text| !text.is_empty()) {
            let server = text.parse::<ServerAddr>().ok().filter(|server| !server.is_websocket());
            let mut url = server.ok_or(FORM)?.into_inner();
            let has_rest = url.path().len() > 1 || url.query().or(url.fragment()).is_some();
            if has_rest || url.host_str().is_none_or(str::is_empty) {
                return Err(FORM.into());
            }
            let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            login = login.or(match (url.username(), url.password()) {
                (user, Some(password)) => Some(Login::Password(decoded(user), decoded(password))),
                ("", None) => None,
                (token, None) => Some(Login::Token(decoded(token))),
            });
            url.set_username("").and_then(|()| url.set_password(None)).map_err(|()| FORM)?;
            servers.push(ServerAddr::from_url(url).map_err(|_| FORM)?);
        }
        if servers.is_empty() {
            return Err(FORM.into());
        }
        let (ca_file, credentials_file) =
            (settings.ca_file.clone(), settings.credentials_file.clone());
        for file in ca_file.iter().chain(&credentials_file) {
            std::fs::File::open(file).map_err(|error| format!("cannot read {file:?}: {error}"))?;
        }
        let (service, connection) = (service.to_owned(), Mutex::default());
        Ok(Self { service, servers, login, ca_file, credentials_file, connection })
    }

    /// JetStream, on a connection that is up.
    ///
    /// A client that is cut off goes on trying every server that it has heard of, but does not say why it
    /// fails. So a new one is tried beside it, and whichever connects first is kept.
    pub(crate) async fn jetstream(&self) -> Result<Context, String> {
        within(ASK_DEADLINE, async {
            let mut kept = self.connection.lock().await;
            if let Some((client, jetstream)) = &*kept
                && client.connection_state() == State::Connected
            {
                return Ok::<_, String>(jetstream.clone());
            }
            let client = self.connect().await?;
            let mut jetstream = jetstream::new(client.clone());
            jetstream.set_timeout(SEND_DEADLINE);
            *kept = Some((client, jetstream.clone()));
            Ok(jetstream)
        })
        .await
    }

    async fn connect(&self) -> Result<Client, String> {
        let mut options = ConnectOptions::new().name(&self.service).ping_interval(PING_EVERY);
        // Short enough to leave time for the next server.
        options = options.connection_timeout(ASK_DEADLINE / 2);
        options = match &self.login {
            Some(Login::Password(user, password)) => {
                options.user_and_password(user.clone(), password.clone())
            }
            Some(Login::Token(token)) => options.token(token.clone()),
            None => options,
        };
        if let Some(file) = &self.ca_file {
            options = options.add_root_certificates(file.clone()).require_tls(true);
        }
        if let Some(file) = &self.credentials_file {
            let read = options.credentials_file(file).await;
            options = read.map_err(|error| format!("cannot use {file:?}: {error}"))?;
        }
        options.connect(self.servers.clone()).await.map_err(|error| {
            let servers =
                self.servers.iter().map(|server| format!("{}:{}", server.host(), server.port()));
            format!("cannot connect to {}: {error}", Vec::from_iter(servers).join(" or "))
        })
    }

    pub(crate) async fn stream(&self, name: &str) -> Result<Stream, String> {
        let jetstream = self.jetstream().await?;
        within(ASK_DEADLINE, async {
            jetstream.get_stream(name).await.map_err(|error| match error.kind() {
                GetStreamErrorKind::JetStream(cause)
                    if cause.error_code() == ErrorCode::STREAM_NOT_FOUND =>
                {
                    format!("NATS has no stream {name}")
                }
                _ => error.to_string(),
            })
        })
        .await
    }

    /// The name of the stream that takes a subject.
    pub(crate) async fn stream_of(&self, subject: &str) -> Result<String, String> {
        let jetstream = self.jetstream().await?;
        within(ASK_DEADLINE, async {
            jetstream.stream_by_subject(subject).await.map_err(|error| match error.kind() {
                GetStreamByNameErrorKind::NotFound => no_stream(subject),
                _ => error.to_string(),
            })
        })
        .await
    }
}

pub(crate) fn no_stream(subject: &str) -> String {
    format!("no stream of NATS takes the subject {subject}")
}
