//! Handler ids are global to an outbox. This decides which services may use one.

use std::collections::BTreeSet;

/// A service that has recorded a handler under an id.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IdUser {
    pub service: String,
    /// `None` if a worker of protocol 1 recorded it.
    pub function_path: Option<String>,
}

/// The user of an id that stands in the claimant's way, if any.
///
/// A service may move its own function freely. Another may join it only with the same function, and
/// they then share the jobs. Two binaries can have the same path for different code, and a path may
/// be unknown, so the two must also have an event type in common.
pub(crate) fn conflict<'u>(
    claimant: &IdUser,
    claimed_types: &BTreeSet<String>,
    users: &'u [IdUser],
    recorded_types: &BTreeSet<String>,
) -> Option<&'u IdUser> {
    let same_events = claimed_types == recorded_types || !claimed_types.is_disjoint(recorded_types);
    let admits = |user: &IdUser| {
        let same_path =
            user.function_path.is_none() || user.function_path == claimant.function_path;
        user.service == claimant.service || same_path && same_events
    };
    users.first().filter(|_| !users.iter().any(admits))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(service: &str, path: Option<&str>) -> IdUser {
        IdUser { service: service.into(), function_path: path.map(str::to_owned) }
    }

    fn is_refused(claimant: IdUser, event_type: &str, users: &[IdUser]) -> bool {
        let types = |name: &str| BTreeSet::from([name.to_owned()]);
        conflict(&claimant, &types(event_type), users, &types("order.placed")).is_some()
    }

    #[test]
    fn an_id_is_shared_only_by_the_same_function() {
        let shop = [user("shop", Some("audit::log"))];
        assert!(!is_refused(user("shop", Some("moved::log")), "other", &shop));
        assert!(!is_refused(user("mail", Some("audit::log")), "order.placed", &shop));
        assert!(is_refused(user("mail", Some("mail::log")), "order.placed", &shop));
        assert!(is_refused(user("mail", Some("audit::log")), "other", &shop));
        assert!(!is_refused(user("mail", Some("mail::log")), "other", &[]));
    }

    #[test]
    fn an_unknown_function_is_judged_by_its_events() {
        let shop = [user("shop", None)];
        assert!(!is_refused(user("mail", Some("audit::log")), "order.placed", &shop));
        assert!(is_refused(user("mail", Some("audit::log")), "other", &shop));
    }
}
