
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
