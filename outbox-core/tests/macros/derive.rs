use std::net::Ipv4Addr;

use outbox_core::__private::Derived;
use outbox_core::DomainEvent;

#[test]
fn the_attribute_gives_the_name_and_the_flag() {
    #[derive(DomainEvent)]
    #[domain_event("Shop.order-placed.v2")]
    struct Plain;

    #[derive(DomainEvent)]
    #[domain_event("audited", allow_unhandled)]
    enum Uninhabited {}

    assert_eq!((Plain::NAME, Plain::ALLOW_UNHANDLED), ("Shop.order-placed.v2", false));
    assert_eq!((Uninhabited::NAME, Uninhabited::ALLOW_UNHANDLED), ("audited", true));
    assert_eq!(Plain.ordering_key(), None);
}

#[test]
fn the_key_is_the_marked_field_as_displayed() {
    #[derive(DomainEvent)]
    #[domain_event("named")]
    struct Named {
        _other: u8,
        #[domain_event(key)]
        r#type: Ipv4Addr,
    }

    #[derive(DomainEvent)]
    #[domain_event("tuple")]
    struct Tuple((), #[domain_event(key)] i8);

    let named = Named { _other: 1, r#type: Ipv4Addr::LOCALHOST };
    assert_eq!(named.ordering_key().as_deref(), Some("127.0.0.1"));
    assert_eq!(Tuple((), -2).ordering_key().as_deref(), Some("-2"));
}

#[test]
fn each_variant_has_its_own_key_or_none() {
    #[derive(DomainEvent)]
    #[domain_event("account.changed")]
    enum Changed {
        Opened {
            #[domain_event(key)]
            account: String,
        },
        Closed((), #[domain_event(key)] u64),
        Frozen,
    }

    let events = [Changed::Opened { account: "a".into() }, Changed::Closed((), 7), Changed::Frozen];
    assert_eq!(
        events.map(|event| event.ordering_key()),
        [Some("a".into()), Some("7".into()), None]
    );
}

#[test]
fn an_event_may_borrow_and_be_generic() {
    #[derive(DomainEvent)]
    #[domain_event("borrowed")]
    struct Borrowed<'a>(#[domain_event(key)] &'a str);

    #[derive(DomainEvent)]
    #[domain_event("generic")]
    struct Generic<K, T = ()>
    where
        T: Copy,
    {
        #[domain_event(key)]
        key: K,
        _rest: T,
    }

    assert_eq!(Borrowed("b").ordering_key().as_deref(), Some("b"));
    assert_eq!(Generic { key: 'k', _rest: () }.ordering_key().as_deref(), Some("k"));
}

#[test]
fn the_tenant_is_the_marked_field_which_may_be_optional_or_the_key_too() {
    #[derive(DomainEvent)]
    #[domain_event("shop.changed")]
    enum Changed<T> {
        Opened {
            #[domain_event(key, tenant)]
            shop: u64,
        },
        Moved(#[domain_event(tenant)] std::option::Option<T>),
        Frozen,
    }

    let events = [
        Changed::Opened { shop: 7 },
        Changed::Moved(Some('t')),
        Changed::Moved(None),
        Changed::Frozen,
    ];
    assert_eq!(events[0].ordering_key().as_deref(), Some("7"));
    assert_eq!(
        events.each_ref().map(Derived::tenant_field),
        [Some("7".into()), Some("t".into()), None, None]
    );
}
