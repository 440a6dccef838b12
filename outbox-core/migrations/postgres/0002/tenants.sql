
-- A column of a domain that has a check would rewrite the table, so the checks come after the columns.
CREATE DOMAIN outbox_tenant AS text;
CREATE DOMAIN outbox_priority AS smallint;
ALTER TABLE outbox_events ADD COLUMN tenant outbox_tenant, ADD COLUMN priority outbox_priority DEFAULT 0;
ALTER DOMAIN outbox_tenant
    ADD CONSTRAINT outbox_tenant_is_at_most_512_bytes CHECK (octet_length(VALUE) <= 512) NOT VALID;
ALTER DOMAIN outbox_priority
    ADD CONSTRAINT outbox_priority_is_1_0_or_minus_1 CHECK (VALUE BETWEEN -1 AND 1) NOT VALID;

-- A chunk's events share these two. The tenant '' stands for none.
ALTER TABLE outbox_jobs ADD COLUMN tenant text NOT NULL DEFAULT '', ADD COLUMN priority smallint NOT NULL DEFAULT 0;

ALTER TABLE outbox_subscriptions ADD COLUMN tenant_concurrency bigint, ADD COLUMN tenant_rate_step_ns bigint;

-- The subscription 0 stands for all, those recorded later too.
CREATE TABLE outbox_paused_tenants (
    tenant          text NOT NULL,
    subscription_id bigint NOT NULL,
    PRIMARY KEY (tenant, subscription_id)
);

-- A line is the ready jobs of one subscription, tenant and priority. A row here is a line's turn to be
-- claimed from, as the engine's `queue/turns.rs` explains. Rows are added and deleted, never changed.
CREATE TABLE outbox_turns (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    subscription_id bigint NOT NULL,
    due_at          bigint NOT NULL,
    -- It stands for the line's jobs that are due from then on. NULL if it only keeps the rate.
    first_due       bigint,
    -- When the tenant's next job may start, under a `tenant_rate`.
    rate_next_ns    bigint,
    priority        smallint NOT NULL,
    tenant          text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);

-- The predicates of the first two are always true. Each keeps the planner from choosing its index for
-- the queries of the others.
CREATE INDEX outbox_turns_due ON outbox_turns (subscription_id, priority, due_at, id) WHERE subscription_id <> 0;
CREATE INDEX outbox_turns_line ON outbox_turns (subscription_id, tenant, priority, due_at)
    WHERE tenant IS NOT NULL AND priority IS NOT NULL;
CREATE INDEX outbox_turns_rate ON outbox_turns (subscription_id, tenant, due_at) WHERE rate_next_ns IS NOT NULL;
-- A query that says `state || ''` can use only this index, and one that says `state` only that of states.
CREATE INDEX outbox_jobs_line ON outbox_jobs (subscription_id, tenant, priority, due_at, id)
    WHERE state || '' = 'ready';

-- Whatever makes a stored chunk ready also sets its `due_at`, and so gives its line a turn. A claim sets
-- none, and pays nothing for this. Whatever inserts a chunk has to add the turn itself.
CREATE FUNCTION outbox_add_turn() RETURNS trigger LANGUAGE plpgsql
AS $$
BEGIN
    INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at, first_due)
    VALUES (NEW.subscription_id, NEW.tenant, NEW.priority,
            greatest(NEW.due_at, outbox_ms(clock_timestamp())), NEW.due_at);
    RETURN NULL;
END
$$;

CREATE TRIGGER outbox_add_turn AFTER UPDATE OF due_at ON outbox_jobs
    FOR EACH ROW WHEN (NEW.state = 'ready' AND (NEW.tenant <> '' OR NEW.priority <> 0))
    EXECUTE FUNCTION outbox_add_turn();
