use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use crate::support::{App, Process};

const ALERT: &str = "food reached 80% of its budget: 80.00 of 100.00";

/// Starts an SMTP server that answers one email with each verdict. Gives its URL and the emails.
fn smtp_server(verdicts: &'static [&str]) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("smtp://{}", listener.local_addr().unwrap());
    let (sender, emails) = mpsc::sync_channel(verdicts.len());
    thread::spawn(move || {
        for verdict in verdicts {
            let (connection, _) = listener.accept().unwrap();
            converse(&connection, verdict, |email| sender.send(email).unwrap());
        }
    });
    (url, emails)
}

fn converse(mut connection: &TcpStream, verdict: &str, keep: impl Fn(String)) {
    let mut lines = BufReader::new(connection).lines().map_while(Result::ok);
    let mut reply = |text: &str| connection.write_all(format!("{text}\r\n").as_bytes()).unwrap();
    reply("220 ready");
    while let Some(line) = lines.next() {
        match line.as_str() {
            "QUIT" => return reply("221 bye"),
            "DATA" => {
                reply("354 go on");
                keep(
                    lines.by_ref().take_while(|line| line != ".").map(|line| line + "\n").collect(),
                );
                reply(verdict);
            }
            _ => reply("250 ok"),
        }
    }
}

fn alert_through(smtp_url: &str) -> App {
    let app = App::start();
    app.api.set_budget("food", "100");
    app.api.create("food", "80");
    let mut worker = app.worker(&["run", "--until-idle"]);
    Process::spawn(worker.env("SMTP_URL", smtp_url).env("MAIL_TO", "me@example.org")).succeed();
    app
}

#[test]
fn a_deferred_email_is_retried_alone_under_the_same_message_id() {
    let (url, emails) = smtp_server(&["451 try later", "250 accepted"]);
    let app = alert_through(&url);

    let [deferred, accepted] = [(); 2].map(|()| emails.try_recv().unwrap());
    let id = |email: &str| {
        email.lines().find(|line| line.contains("<evt.")).map(str::to_owned).expect(email)
    };
    assert_eq!(id(&deferred), id(&accepted));
    assert!(accepted.contains(&format!("Subject: {ALERT}\n")), "{accepted}");
    assert!(accepted.contains("To: me@example.org\n"), "{accepted}");

    let delivery = &app.api.list("/emails")[0];
    assert!(delivery["sent"] == true && delivery["attempts"] == 2, "{delivery}");
    assert_eq!(app.alerts(), [ALERT]);
    assert!(!app.mail_folder().exists());
}

#[test]
fn a_refused_email_is_dead_at_once_and_the_app_still_notifies() {
    let (url, _emails) = smtp_server(&["550 no such mailbox"]);
    let app = alert_through(&url);

    let dead = app.ask_worker(&["dead", "list", "--json"]);
    let [job] = dead.as_array().unwrap().as_slice() else { panic!("{dead}") };
    assert!(job["handler_id"] == "notifications.email" && job["attempts"] == 1, "{job}");
    assert!(job["error"].as_str().unwrap().contains("no such mailbox"), "{job}");
    assert_eq!(app.alerts(), [ALERT]);
}

#[test]
fn bad_mail_settings_stop_the_worker_with_their_name() {
    let app = App::start();
    for (name, value) in [
        ("SMTP_URL", "smtp://user:secret@127.0.0.1"),
        ("SMTP_URL", "not a url"),
        ("MAIL_TO", "nobody"),
    ] {
        let error = Process::spawn(app.worker(&["run", "--until-idle"]).env(name, value)).fail();
        assert!(error.contains(name) && !error.contains("secret"), "{error}");
    }
}
