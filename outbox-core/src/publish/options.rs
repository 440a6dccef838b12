//! The methods that the ways of publishing have in common.

/// For a builder of one event, which has the fields `row` and `returning_id`.
macro_rules! single_options {
    () => {
        /// Drops this event if one of the same type has this key, as it does while it is kept or for
        /// its [`dedupe_for`](Self::dedupe_for). That is no error: see [`Published::is_duplicate`].
        /// A key has 1 to 512 bytes.
        ///
        /// Postgres can answer with a serialization failure instead, and then the transaction is
        /// to be retried: under REPEATABLE READ if the first event committed after this
        /// transaction's snapshot, and under SERIALIZABLE also if it was relayed since.
        pub fn dedupe_key(mut self, key: impl Into<String>) -> Self {
            self.row = self.row.and_then(|row| row.with_dedupe_key(key.into()));
            self
        }

        /// Has the same statement return the event's id, for [`Published::id`]. On Postgres the
        /// role then needs `GRANT SELECT (id, nonce) ON outbox_events`.
        pub fn returning_id(mut self) -> Self {
            self.returning_id = true;
            self
        }
    };
}
pub(super) use single_options;

/// For a builder of one event, which has the fields `row` and `envelope`.
macro_rules! debounce_option {
    () => {
        /// Runs only the last of a burst of events that have this type, tenant and key, once `quiet` has
        /// passed without another. The others are kept as `superseded`, and no handler gets them.
        ///
        /// The last to commit is never superseded, and an event that commits after its burst was due
        /// begins a new one. A key has 1 to 512 bytes. A burst that never pauses never runs, unless it
        /// has [`at_most`](Self::at_most). It is refused together with a dedupe key or a delay.
        pub fn debounce(mut self, key: impl std::fmt::Display, quiet: Duration) -> Self {
            self.row = self.row.and_then(|row| row.with_debounce_key(key.to_string()));
            self.envelope.windows.quiet = Some(quiet);
            self
        }
    };
}
pub(super) use debounce_option;

/// For any builder, which has the field `envelope`.
macro_rules! envelope_options {
    () => {
        /// Holds it back for this long, by the database's clock. At most 100 years.
        pub fn delay(mut self, delay: Duration) -> Self {
            self.envelope.due = Due::After(delay);
            self
        }

        /// Holds it back until the database's clock reads this time. A past time means now.
        pub fn at(mut self, time: SystemTime) -> Self {
            self.envelope.due = Due::At(time);
            self
        }

        /// Ends a [debounced](Self::debounce) burst this long after its first event, even if more keep
        /// coming. It is at least the quiet time, and at most 100 years.
        pub fn at_most(mut self, limit: Duration) -> Self {
            self.envelope.windows.at_most = Some(limit);
            self
        }

        /// Gives the [dedupe key](Self::dedupe_key) a life of its own, of up to 100 years from now, in
        /// place of the event's retention.
        ///
        /// A duplicate does not prolong it. Once it is over, the next event that also has `dedupe_for`
        /// takes the key. For one without, and above READ COMMITTED on Postgres, a worker or a relay
        /// must have freed the key, which takes about two seconds once the event's jobs are made.
        /// A key that outlives the retention does so without its payload, and [`erase`](crate::erase)
        /// frees it.
        pub fn dedupe_for(mut self, life: Duration) -> Self {
            self.envelope.windows.dedupe_for = Some(life);
            self
        }

        /// Says whose event it is. Handlers serve their tenants in turn, read it from
        /// [`Context::tenant`], and pass it on to what they publish.
        ///
        /// It has up to 512 bytes, and an empty one is none. It replaces an inherited tenant. An event
        /// whose `#[domain_event(tenant)]` field names another is refused.
        pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
            self.envelope.tenant = Some(tenant.into());
            self
        }

        /// Puts it before or behind the other events that wait: see [`Priority`].
        pub fn priority(mut self, priority: Priority) -> Self {
            self.envelope.priority = priority;
            self
        }

        /// Sets a header, which handlers read from [`Context`] and pass on to what they publish.
        /// Together, as JSON, the headers may have 8 KiB.
        pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
            self.envelope.lineage.headers.insert(name.into(), value.into());
            self
        }

        /// Names the chain of events that starts here, such as by a request's id. It has up to 512
        /// bytes, and an empty one is none.
        pub fn correlation_id(mut self, id: impl Into<String>) -> Self {
            self.envelope.lineage.correlation_id = Some(id.into());
            self
        }

        /// Takes the lineage from this job, in a task that its handler spawned. In the handler's
        /// own task that happens by itself. Headers, a correlation id and a tenant that are already
        /// set stay.
        pub fn caused_by(mut self, job: &Context) -> Self {
            let own = std::mem::replace(&mut self.envelope.lineage, job.offspring());
            let lineage = &mut self.envelope.lineage;
            lineage.headers.extend(own.headers);
            lineage.correlation_id = own.correlation_id.or(lineage.correlation_id.take());
            self
        }
    };
}
pub(super) use envelope_options;
