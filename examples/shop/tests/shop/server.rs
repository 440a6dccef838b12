//! `shop serve`, as a process of its own.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use axum::http::{HeaderMap, Request};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use shop::client;
use shop::config::Config;
use shop::story::world::{PASSWORD, PROVIDER_SECRET, World};
use tempfile::TempDir;

use crate::programs::{SHOP, command};
use crate::signatures::signed;

struct Server {
    process: Child,
    url: String,
    _folder: TempDir,
}

impl Server {
    fn start(world: &World) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("shop.json"), world.settings().to_string()).unwrap();
        let mut serve = command(SHOP);
        serve.args(["serve", "--listen", "127.0.0.1:0", "--database-url", "sqlite://shop.db"]);
        serve.current_dir(&folder).env("SHOP_CONFIG", "shop.json").stdout(Stdio::piped());
        let mut process = serve.spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let url = line.expect("it did not start").unwrap().replace("listening on ", "");
        Self { process, url, _folder: folder }
    }

    async fn status(&self, method: &str, path: &str, headers: HeaderMap, body: &str) -> u16 {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let mut request = request.body(body.to_owned()).unwrap();
        *request.headers_mut() = headers;
        client::send(request).await.unwrap().status.as_u16()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("cannot end the server: {error}");
        }
    }
}

fn login(password: &str) -> HeaderMap {
    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("admin:{password}")));
    HeaderMap::from_iter([(axum::http::header::AUTHORIZATION, login.parse().unwrap())])
}

#[tokio::test]
async fn it_refuses_bad_requests_and_sells_a_mug() {
    let world = World::start().await.unwrap();
    let server = Server::start(&world);
    for path in ["/outbox/overview", "/orders/1"] {
        assert_eq!(server.status("GET", path, HeaderMap::new(), "").await, 401);
        assert_eq!(server.status("GET", path, login("wrong"), "").await, 401);
    }
    assert_eq!(server.status("GET", "/outbox/overview", login(PASSWORD), "").await, 200);

    let mug = r#"{"cents": 1200, "available": 1, "hold_seconds": 900}"#;
    assert_eq!(server.status("PUT", "/products/nobody/mug", login(PASSWORD), mug).await, 404);
    assert_eq!(server.status("PUT", "/products/acme/mug", login(PASSWORD), mug).await, 204);
    for (sku, quantity, expected) in
        [("mug", 0, 422), ("mug", -1, 422), ("cup", 1, 404), ("mug", 1, 202), ("mug", 1, 409)]
    {
        let order = json!({ "order": 1, "tenant": "acme", "sku": sku, "quantity": quantity, "card": "visa" });
        let status = server.status("POST", "/orders", login(PASSWORD), &order.to_string()).await;
        assert_eq!(status, expected, "{order}");
    }

    let paid = r#"{"order": 1, "payment": "pay_1", "cents": 1200}"#;
    let tampered = &paid.replace("1200", "1");
    for (signed_body, body, expected) in
        [(paid, &**tampered, 401), ("{}", "{}", 422), (paid, paid, 204)]
    {
        let headers = signed(PROVIDER_SECRET, 0, signed_body);
        assert_eq!(server.status("POST", "/webhooks/provider", headers, body).await, expected);
    }
    let told = world.acme.wait_for("webhook", |call| call.accepted).await.unwrap();
    assert_eq!(told.json["data"]["outcome"], "paid");
}

#[test]
fn the_example_settings_are_taken_and_bad_ones_are_not() {
    let example = include_str!("../../shop.example.json");
    Config::from_json(example).unwrap();
    for (good, bad) in [("http://", "ftp://"), ("whsec_", ""), ("change-this-password", "short")] {
        assert!(Config::from_json(&example.replace(good, bad)).is_err(), "{good} as {bad}");
    }
}
