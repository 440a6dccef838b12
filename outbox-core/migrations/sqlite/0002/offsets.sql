
-- SQLite reads a time's offset only as +02:00, and ISO 8601 also has +0200 and +02. A trigger cannot
-- change its row, so this one writes a corrected copy and skips the original. It must name every column.
CREATE TRIGGER outbox_short_offset BEFORE INSERT ON outbox_events
WHEN NEW.available_at GLOB '*:*[+-][0-9][0-9][0-9][0-9]' OR NEW.available_at GLOB '*:*[+-][0-9][0-9]'
BEGIN
    INSERT INTO outbox_events (
        nonce, created_at, processed_at, version, allow_unhandled, status, event_type, dedupe_key,
        ordering_key, correlation_id, causation_id, headers, last_error, payload, tenant, priority,
        debounce_key, debounce_ms, debounce_max_ms, dedupe_ms, origin, available_at)
    VALUES (
        NEW.nonce, NEW.created_at, NEW.processed_at, NEW.version, NEW.allow_unhandled, NEW.status,
        NEW.event_type, NEW.dedupe_key, NEW.ordering_key, NEW.correlation_id, NEW.causation_id,
        NEW.headers, NEW.last_error, NEW.payload, NEW.tenant, NEW.priority,
        NEW.debounce_key, NEW.debounce_ms, NEW.debounce_max_ms, NEW.dedupe_ms, NEW.origin,
        CASE WHEN NEW.available_at GLOB '*[+-][0-9][0-9]' THEN NEW.available_at || ':00'
             ELSE substr(NEW.available_at, 1, length(NEW.available_at) - 2) || ':' || substr(NEW.available_at, -2) END)
    -- The publisher's own ON CONFLICT does not reach into a trigger.
    ON CONFLICT (dedupe_key, event_type) WHERE dedupe_key IS NOT NULL DO NOTHING;
    SELECT RAISE(IGNORE);
END;
