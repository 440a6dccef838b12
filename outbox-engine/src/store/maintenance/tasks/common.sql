-- What needs maintenance, as seen by worker $1 of service $2. It only reads, so an idle worker writes nothing.
-- $3 is the missing-handler grace, $4 how long a handler may be missing, and $5 how long an
-- unhandled event waits for its handler, all in milliseconds. $6 is whether to look for orphans, and
-- $7 this worker's protocol. One or more of the other files follow, each beginning with UNION ALL.
WITH mine AS (
    SELECT subscription_id, event_type, version, serves FROM outbox_worker_handlers WHERE worker_id = $1
), unattended AS (
    SELECT id, queue, handler_id, absent_since, missing_since, retired FROM outbox_subscriptions s
    WHERE service = $2 AND served
      AND NOT EXISTS (SELECT 1 FROM outbox_worker_handlers WHERE subscription_id = s.id)
)
SELECT '' AS task, CAST(0 AS bigint) AS id, CAST(0 AS bigint) AS number, '' AS name, '' AS handler_id WHERE FALSE
