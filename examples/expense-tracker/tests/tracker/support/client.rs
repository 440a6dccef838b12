use std::time::Duration;

use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Request;

/// Calls the API over connections that it keeps alive.
pub struct Client {
    agent: Agent,
    address: String,
}

impl Client {
    pub fn new(address: &str) -> Self {
        // A global or resolver timeout would start a thread for each request.
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections_per_host(8)
            .timeout_recv_response(Some(Duration::from_secs(60)));
        Self { agent: config.build().new_agent(), address: address.to_owned() }
    }

    pub fn send(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.address))
            .header("content-type", "application/json");
        let mut response = self.agent.run(request.body(body).unwrap()).unwrap();
        let answer = response.body_mut().read_to_vec().unwrap();
        (response.status().as_u16(), serde_json::from_slice(&answer).unwrap())
    }

    pub fn set_budget(&self, category: &str, limit: &str) {
        let body = json!({ "limit": limit }).to_string();
        self.expect(200, "PUT", &format!("/budgets/{category}"), &body);
    }

    pub fn create(&self, category: &str, amount: &str) -> i64 {
        let body = json!({ "category": category, "amount": amount }).to_string();
        self.expect(201, "POST", "/transactions", &body)["id"].as_i64().unwrap()
    }

    pub fn update(&self, id: i64, category: &str, amount: &str) {
        let body = json!({ "category": category, "amount": amount }).to_string();
        self.expect(200, "PUT", &format!("/transactions/{id}"), &body);
    }

    pub fn delete(&self, id: i64) {
        self.expect(200, "DELETE", &format!("/transactions/{id}"), "");
    }

    /// Every page of a list.
    pub fn list(&self, path: &str) -> Vec<Value> {
        let mut rows = Vec::new();
        loop {
            let page = format!("{path}?limit=1000&offset={}", rows.len());
            match self.expect(200, "GET", &page, "") {
                Value::Array(page) if page.is_empty() => return rows,
                Value::Array(page) => rows.extend(page),
                other => panic!("{other} is not a list"),
            }
        }
    }

    pub fn column(&self, path: &str, field: &str) -> Vec<String> {
        self.list(path).iter().map(|row| row[field].as_str().unwrap().to_owned()).collect()
    }

    fn expect(&self, expected: u16, method: &str, path: &str, body: &str) -> Value {
        let (status, answer) = self.send(method, path, body);
        assert_eq!(status, expected, "{method} {path} {body}: {answer}");
        answer
    }
}
