
-- The subscriptions whose jobs a worker of protocol 1 would run wrongly.
CREATE VIEW outbox_protocol_2_handlers AS
SELECT id FROM outbox_subscriptions
WHERE NOT retired AND (tenant_concurrency IS NOT NULL OR tenant_rate_step_ns IS NOT NULL OR process IS NOT NULL);

-- Those of them that wait for such workers to end, as the engine's `store/registry/holds.rs` explains.
CREATE TABLE outbox_held_handlers (
    subscription_id bigint PRIMARY KEY,
    -- The hold has set the subscription's `paused`, and no operator has since.
    has_paused      boolean NOT NULL DEFAULT false,
    -- Its release has parted the chunks up to this one by tenant.
    after_chunk     bigint NOT NULL DEFAULT 0
);

-- `outbox_paused`, less what only a hold has paused.
CREATE VIEW outbox_paused_by_operator AS
SELECT id FROM outbox_subscriptions
WHERE paused AND id NOT IN (SELECT subscription_id FROM outbox_held_handlers WHERE has_paused)
   OR queue IN (SELECT queue FROM outbox_paused_queues);

-- What `outbox_migrations` must hold, for `migrate` to restore in a copy of the schema that has no rows.
CREATE VIEW outbox_migration_rows (version, oldest_protocol) AS
SELECT 1, NULL::integer UNION ALL
SELECT 2, CASE WHEN EXISTS (SELECT FROM outbox_routes WHERE prefix IS NOT NULL)
                 OR EXISTS (SELECT id FROM outbox_protocol_2_handlers
                            EXCEPT SELECT subscription_id FROM outbox_held_handlers) THEN 2 ELSE 1 END;
