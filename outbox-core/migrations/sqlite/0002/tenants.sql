
ALTER TABLE outbox_events ADD COLUMN tenant TEXT;
ALTER TABLE outbox_events ADD COLUMN priority INTEGER DEFAULT 0;

-- A CHECK on a new column would read every event.
CREATE TRIGGER outbox_check_tenant BEFORE INSERT ON outbox_events
WHEN NEW.tenant IS NOT NULL OR NEW.priority <> 0
BEGIN
    SELECT RAISE(ABORT, 'outbox_tenant_is_at_most_512_bytes') WHERE length(CAST(NEW.tenant AS BLOB)) > 512;
    SELECT RAISE(ABORT, 'outbox_tenant_is_text') WHERE typeof(NEW.tenant) = 'blob';
    SELECT RAISE(ABORT, 'outbox_priority_is_1_0_or_minus_1') WHERE NEW.priority NOT IN (-1, 0, 1);
END;

ALTER TABLE outbox_jobs ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
ALTER TABLE outbox_jobs ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;

ALTER TABLE outbox_subscriptions ADD COLUMN tenant_concurrency INTEGER;
ALTER TABLE outbox_subscriptions ADD COLUMN tenant_rate_step_ns INTEGER;

CREATE TABLE outbox_paused_tenants (
    tenant          TEXT NOT NULL,
    subscription_id INTEGER NOT NULL,
    PRIMARY KEY (tenant, subscription_id)
) WITHOUT ROWID;

CREATE TABLE outbox_turns (
    id              INTEGER PRIMARY KEY,
    subscription_id INTEGER NOT NULL,
    due_at          INTEGER NOT NULL,
    first_due       INTEGER,
    rate_next_ns    INTEGER,
    priority        INTEGER NOT NULL,
    tenant          TEXT NOT NULL
);

CREATE INDEX outbox_turns_due ON outbox_turns (subscription_id, priority, due_at);
CREATE INDEX outbox_turns_line ON outbox_turns (subscription_id, tenant, priority, due_at);
CREATE INDEX outbox_turns_rate ON outbox_turns (subscription_id, tenant) WHERE rate_next_ns IS NOT NULL;
CREATE INDEX outbox_jobs_line ON outbox_jobs (subscription_id, tenant, priority, due_at, id)
    WHERE state || '' = 'ready';

CREATE TRIGGER outbox_add_turn_for_new AFTER INSERT ON outbox_jobs
WHEN NEW.state = 'ready' AND (NEW.tenant <> '' OR NEW.priority <> 0)
BEGIN
    INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at, first_due)
    VALUES (NEW.subscription_id, NEW.tenant, NEW.priority,
            max(NEW.due_at, CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)), NEW.due_at);
END;

CREATE TRIGGER outbox_add_turn AFTER UPDATE OF due_at ON outbox_jobs
WHEN NEW.state = 'ready' AND (NEW.tenant <> '' OR NEW.priority <> 0)
BEGIN
    INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at, first_due)
    VALUES (NEW.subscription_id, NEW.tenant, NEW.priority,
            max(NEW.due_at, CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)), NEW.due_at);
END;
