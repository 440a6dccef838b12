-- The tasks that only the patterns of worker $1 give rise to. $2 is how long
-- an unhandled event waits for its handler, in milliseconds.
WITH RECURSIVE patterns AS (
    SELECT r.subscription_id, r.prefix, r.since, h.version, h.serves
    FROM outbox_worker_handlers h JOIN outbox_routes r
      ON r.subscription_id = h.subscription_id AND r.event_type = h.event_type
    WHERE h.worker_id = $1 AND r.prefix IS NOT NULL
), dead_types (name) AS (
    -- One step in the index for each type, however many dead events it has.
    SELECT CAST(min(event_type) AS text) FROM outbox_events WHERE status = 'dead'
    UNION ALL
    SELECT (SELECT CAST(min(event_type) AS text) FROM outbox_events WHERE status = 'dead' AND event_type > name)
    FROM dead_types WHERE name IS NOT NULL
)
SELECT DISTINCT 'parked' AS task, p.subscription_id AS id, p.version AS number, j.needs AS name
FROM patterns p JOIN outbox_jobs j ON j.state = 'parked' AND j.subscription_id = p.subscription_id
WHERE p.serves AND j.needs_version <= p.version AND {matches:p,j.needs}
UNION ALL
SELECT 'revivable', 0, p.since - $2, d.name FROM patterns p, dead_types d
WHERE {matches:p,d.name} AND EXISTS (
    SELECT 1 FROM outbox_events
    WHERE status = 'dead' AND event_type = d.name AND processed_at >= {timestamp:p.since - $2})
