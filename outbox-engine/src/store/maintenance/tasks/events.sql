UNION ALL
SELECT 'revivable', 0, since - $5, event_type, '' FROM outbox_routes r WHERE EXISTS (
    SELECT 1 FROM outbox_events
    WHERE status = 'dead' AND event_type = r.event_type AND processed_at >= {timestamp:r.since - $5})
