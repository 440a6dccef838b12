
CREATE VIEW outbox_protocol_2_handlers AS
SELECT id FROM outbox_subscriptions
WHERE NOT retired AND (tenant_concurrency IS NOT NULL OR tenant_rate_step_ns IS NOT NULL OR process IS NOT NULL);

CREATE TABLE outbox_held_handlers (
    subscription_id INTEGER PRIMARY KEY,
    has_paused      INTEGER NOT NULL DEFAULT 0,
    after_chunk     INTEGER NOT NULL DEFAULT 0
);

CREATE VIEW outbox_paused_by_operator AS
SELECT id FROM outbox_subscriptions
WHERE paused AND id NOT IN (SELECT subscription_id FROM outbox_held_handlers WHERE has_paused)
   OR queue IN (SELECT queue FROM outbox_paused_queues);

CREATE VIEW outbox_migration_rows (version, oldest_protocol) AS
SELECT 1, NULL UNION ALL
SELECT 2, CASE WHEN EXISTS (SELECT 1 FROM outbox_routes WHERE prefix IS NOT NULL)
                 OR EXISTS (SELECT id FROM outbox_protocol_2_handlers
                            EXCEPT SELECT subscription_id FROM outbox_held_handlers) THEN 2 ELSE 1 END;
