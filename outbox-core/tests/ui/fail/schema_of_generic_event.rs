use outbox_core::DomainEvent;

#[derive(DomainEvent)]
#[domain_event("user.registered", schema)]
struct UserRegistered<T>(T);

fn main() {}
