//! Hands emails to an SMTP server, or writes them to a folder.

use std::env::{self, VarError};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, process};

use anyhow::{Context, Result, anyhow, ensure};
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::SMTP_PORT;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use outbox_core::{HandlerError, HandlerResult};
use tokio::fs;
use url::Url;

const SMTP_DEADLINE: Duration = Duration::from_secs(20);
const DEFAULT_FROM: &str = "expense-tracker@example.com";
const DEFAULT_TO: &str = "owner@example.com";

type Smtp = AsyncSmtpTransport<Tokio1Executor>;

/// Where emails go. The worker needs one as state.
#[derive(Clone)]
pub struct Mailer {
    from: Mailbox,
    to: Mailbox,
    route: Route,
}

#[derive(Clone)]
enum Route {
    Smtp(Smtp),
    Folder(PathBuf),
}

impl Mailer {
    /// Sends through `SMTP_URL` if it is set, and otherwise writes to `MAIL_FOLDER` (`mail`).
    /// `MAIL_FROM` and `MAIL_TO` give the addresses.
    pub fn from_env() -> Result<Self> {
        let mut mailer = match variable("SMTP_URL")? {
            Some(url) => Self::smtp(&url).context("SMTP_URL is not usable")?,
            None => Self::folder(variable("MAIL_FOLDER")?.as_deref().unwrap_or("mail"))?,
        };
        for (name, mailbox) in [("MAIL_FROM", &mut mailer.from), ("MAIL_TO", &mut mailer.to)] {
            if let Some(text) = variable(name)? {
                *mailbox = text.parse().with_context(|| format!("{name} is not an address"))?;
            }
        }
        Ok(mailer)
    }

    /// Sends to the relay at `smtp://host[:port]`, without TLS or a login.
    pub fn smtp(url: &str) -> Result<Self> {
        let url = Url::parse(url)?;
        ensure!(
            url.scheme() == "smtp" && url.username().is_empty() && url.password().is_none(),
            "write smtp://host[:port]; TLS and logins are not supported"
        );
        let host = url.host_str().context("it names no host")?.trim_matches(['[', ']']);
        let relay = Smtp::builder_dangerous(host).port(url.port().unwrap_or(SMTP_PORT));
        Self::new(Route::Smtp(relay.build()))
    }

    /// Writes each email as a file in this folder, which is made when first needed.
    pub fn folder(path: impl Into<PathBuf>) -> Result<Self> {
        Self::new(Route::Folder(path.into()))
    }

    fn new(route: Route) -> Result<Self> {
        Ok(Self { from: DEFAULT_FROM.parse()?, to: DEFAULT_TO.parse()?, route })
    }

    /// The job's id names the file and the `Message-ID`. So if a crash makes the job run again,
    /// the file is replaced, and a mail system can tell that it has the message already.
    pub(crate) async fn send(&self, job_id: &str, subject: &str) -> HandlerResult {
        // Neither a `Message-ID` nor a file name on Windows may hold a colon.
        let name = job_id.replace(':', ".");
        let message = Message::builder()
            .from(self.from.clone())
            .to(self.to.clone())
            .message_id(Some(format!("<{name}@{}>", self.from.email.domain())))
            .subject(subject)
            .header(ContentType::TEXT_PLAIN)
            .body(format!("{subject}.\n"))
            .map_err(HandlerError::unrecoverable)?;

        match &self.route {
            Route::Smtp(relay) => submit(relay, message).await,
            Route::Folder(folder) => Ok(write(folder, &name, &message)
                .await
                .context("cannot write to the mail folder")?),
        }
    }
}

async fn submit(relay: &Smtp, message: Message) -> HandlerResult {
    match tokio::time::timeout(SMTP_DEADLINE, relay.send(message)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(refusal)) if refusal.is_permanent() => Err(HandlerError::unrecoverable(refusal)),
        Ok(Err(error)) => Err(error.into()),
        Err(_) => Err(anyhow!("the SMTP server did not finish within {SMTP_DEADLINE:?}").into()),
    }
}

/// Renames a finished draft, so that nobody reads half an email.
async fn write(folder: &Path, name: &str, message: &Message) -> io::Result<()> {
    fs::create_dir_all(folder).await?;
    let draft = folder.join(format!(".{name}.{}", process::id()));
    fs::write(&draft, message.formatted()).await?;
    fs::rename(&draft, folder.join(format!("{name}.eml"))).await
}

fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(anyhow!("{name} is not valid UTF-8")),
    }
}
