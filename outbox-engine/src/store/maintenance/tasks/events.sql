-- The types whose dead events have a handler now. $5 is how long they wait for one, in milliseconds.
SELECT 'revivable' AS task, 0 AS id, since - $5 AS number, event_type AS name, '' AS handler_id
FROM outbox_routes r WHERE EXISTS (
    SELECT 1 FROM outbox_events
    WHERE status = 'dead' AND event_type = r.event_type AND processed_at >= {timestamp:r.since - $5})
UNION ALL
SELECT 'expired', 0, 0, '', '' WHERE (SELECT min(expires_at) FROM outbox_dedupe_expiries) <= {now}
