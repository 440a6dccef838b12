//! The tenant and priority of an event. Two digits of its id hold them, so a handler and the checker
//! know them without asking the outbox.

const TENANT_DIGIT: i64 = 1_000_000_000;
const PRIORITY_DIGIT: i64 = 100_000_000;

/// The default is no tenant and the normal priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenancy {
    /// Up to 9, where 0 stands for none.
    pub tenant: i64,
    /// 1, 0 or -1.
    pub priority: i64,
}

impl Tenancy {
    /// The tenant whose events the run erases.
    pub const ERASED: i64 = 9;

    /// That of the event with this id.
    pub fn of(id: i64) -> Self {
        let priority = id / PRIORITY_DIGIT % 10;
        Self { tenant: id / TENANT_DIGIT % 10, priority: if priority == 2 { -1 } else { priority } }
    }

    /// Fills in the two digits of an id, which are zero.
    pub fn mark(self, id: i64) -> i64 {
        id + self.tenant * TENANT_DIGIT + self.priority.rem_euclid(3) * PRIORITY_DIGIT
    }

    /// The tenant, as the outbox has it.
    pub fn name(self) -> Option<String> {
        (self.tenant != 0).then(|| format!("tenant-{}", self.tenant))
    }
}
