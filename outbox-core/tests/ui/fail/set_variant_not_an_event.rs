#[derive(outbox_core::EventSet)]
enum Order {
    Placed(String),
}

fn main() {}
