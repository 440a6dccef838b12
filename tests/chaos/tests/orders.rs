//! The checker of processes sees each way in which an instance can end wrongly.

use outbox_chaos::checker::{Evidence, Orders, Violation, check};

#[test]
fn each_wrong_end_is_flagged() {
    let violations = |end: &str, effects: &[(i64, &str)]| {
        let orders = Orders {
            plans: vec![(1, 4)],
            ends: vec![("1".into(), end.into())],
            effects: effects.iter().map(|&(id, effect)| (id, effect.into())).collect(),
        };
        Vec::from_iter(check(&Evidence { orders, ..Evidence::default() }).violations.into_keys())
    };
    let right = [(1, "reserved"), (1, "released")];
    assert_eq!(violations("expired", &right), []);
    assert_eq!(violations("open", &right), [Violation::InstanceEnd]);
    assert_eq!(violations("expired", &right[..1]), [Violation::InstanceEnd]);
    assert_eq!(violations("expired", &[right[0], right[1], right[1]]), [Violation::InstanceEnd]);
    assert_eq!(
        violations("expired", &[right[0], right[1], (2, "reserved")]),
        [Violation::NeverCommitted]
    );
}
