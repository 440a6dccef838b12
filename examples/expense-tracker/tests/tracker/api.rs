use serde_json::json;

use crate::support::{App, Process, SERVER, command};

#[test]
fn a_transaction_is_created_edited_listed_and_deleted() {
    let app = App::start();
    let body = r#"{"category": " café ", "amount": "3.5", "description": "espresso"}"#;
    let created = json!({
        "id": 1, "revision": 1, "category": "café", "amount": "3.50", "description": "espresso"
    });
    assert_eq!(app.api.send("POST", "/transactions", body), (201, created));

    let body = r#"{"category": "café", "amount": "1000000000"}"#;
    let edited = json!({
        "id": 1, "revision": 2, "category": "café", "amount": "1000000000.00", "description": ""
    });
    assert_eq!(app.api.send("PUT", "/transactions/1", body), (200, edited.clone()));
    assert_eq!(app.api.send("GET", "/transactions", ""), (200, json!([edited])));

    let budget = json!({ "category": "café", "limit": "5.00", "spent": "1000000000.00" });
    assert_eq!(app.api.send("PUT", "/budgets/caf%C3%A9", r#"{"limit": "5"}"#), (200, budget));

    assert_eq!(app.api.send("DELETE", "/transactions/1", ""), (200, edited));
    assert_eq!(app.api.send("GET", "/transactions", ""), (200, json!([])));
    assert_eq!(app.api.create("café", "1"), 2);
}

#[test]
fn bad_requests_are_told_the_cause_and_change_nothing() {
    let app = App::start();
    let refused = |method, path, body: &str, expected: u16, cause: &str| {
        let (status, answer) = app.api.send(method, path, body);
        assert_eq!(status, expected, "{method} {path} {body}: {answer}");
        assert!(answer["error"].as_str().unwrap().contains(cause), "{body}: {answer}");
    };

    let good = json!({ "category": "food", "amount": "1" });
    for (field, value, cause) in [
        ("amount", json!("0"), "more than zero"),
        ("amount", json!("-1"), "more than zero"),
        ("amount", json!("0.001"), "two decimal places"),
        ("amount", json!("1000000000.01"), "at most 1000000000"),
        ("amount", json!("9".repeat(100)), "a decimal number"),
        ("amount", json!("NaN"), "a decimal number"),
        ("amount", json!(9.99), "expected a string"),
        ("category", json!("  "), "must not be empty"),
        ("category", json!("x".repeat(65)), "at most 64"),
        ("category", json!("a\r\nb"), "control characters"),
        ("description", json!("a\0b"), "control characters"),
        ("description", json!("x".repeat(201)), "at most 200"),
        ("ammount", json!("1"), "unknown field"),
    ] {
        let mut body = good.clone();
        body[field] = value;
        refused("POST", "/transactions", &body.to_string(), 422, cause);
    }
    refused("POST", "/transactions", "{}", 422, "missing field `category`");
    refused("POST", "/transactions", "{", 400, "JSON");
    refused("PUT", "/transactions/7", &good.to_string(), 404, "no transaction 7");
    refused("DELETE", "/transactions/7", "", 404, "no transaction 7");
    refused("DELETE", "/transactions/seven", "", 400, "seven");
    refused("PUT", "/budgets/food", r#"{"limit": "0"}"#, 422, "more than zero");
    refused("PUT", "/budgets/%00", r#"{"limit": "1"}"#, 400, "control characters");
    refused("GET", "/activity?limit=1001", "", 400, "from 1 to 1000");
    refused("GET", "/activity?offset=-1", "", 400, "offset");
    refused("GET", "/nothing", "", 404, "no such path");
    refused("POST", "/activity", "", 405, "method");

    assert!(app.api.list("/transactions").is_empty() && app.api.list("/budgets").is_empty());
    assert_eq!(app.ask_worker(&["status", "--json"])["events"]["pending"], 0);
}

#[test]
fn the_url_of_another_database_is_refused_without_its_password() {
    let url = "mysql://user:secret@127.0.0.1/tracker";
    let error = Process::spawn(command(SERVER).args(["serve", "--database-url", url])).fail();
    assert!(error.contains("this build takes a") && !error.contains("secret"), "{error}");
}
