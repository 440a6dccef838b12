
-- Debouncing, and dedupe keys with a life of their own. With one writer at a time, the order of the
-- INSERTs is that of the commits. So triggers apply the rule of the engine's `queue/debounce.rs` at once,
-- and the relay has nothing to do for it.
ALTER TABLE outbox_events ADD COLUMN debounce_key TEXT;
ALTER TABLE outbox_events ADD COLUMN debounce_ms INTEGER;
ALTER TABLE outbox_events ADD COLUMN debounce_max_ms INTEGER;
ALTER TABLE outbox_events ADD COLUMN dedupe_ms INTEGER;

-- The last event of each key's latest burst.
CREATE TABLE outbox_debounces (
    event_id     INTEGER PRIMARY KEY,
    due_at       TEXT NOT NULL,
    deadline     TEXT,
    event_type   TEXT NOT NULL,
    tenant       TEXT NOT NULL,
    debounce_key TEXT NOT NULL
);
CREATE INDEX outbox_debounces_key ON outbox_debounces (debounce_key, event_type, tenant);

CREATE TABLE outbox_dedupe_expiries (
    event_id   INTEGER NOT NULL,
    nonce      INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (event_id, nonce)
) WITHOUT ROWID;
CREATE INDEX outbox_dedupe_expiries_time ON outbox_dedupe_expiries (expires_at);

CREATE TRIGGER outbox_debounce AFTER INSERT ON outbox_events WHEN NEW.debounce_key IS NOT NULL
BEGIN
    SELECT RAISE(ABORT, 'debounce_key_has_1_to_512_bytes')
    WHERE length(CAST(NEW.debounce_key AS BLOB)) NOT BETWEEN 1 AND 512;
    SELECT RAISE(ABORT, 'debounce_key_excludes_dedupe_key_and_available_at')
    WHERE NEW.dedupe_key IS NOT NULL OR NEW.available_at IS NOT NULL;
    SELECT RAISE(ABORT, 'debounce_ms_is_from_1_to_100_years')
    WHERE coalesce(NEW.debounce_ms, 0) NOT BETWEEN 1 AND 3153600000000;
    SELECT RAISE(ABORT, 'debounce_max_ms_is_from_debounce_ms_to_100_years')
    WHERE NEW.debounce_max_ms NOT BETWEEN NEW.debounce_ms AND 3153600000000;

    -- What is left of the key is then the event that this one supersedes, if there is one.
    DELETE FROM outbox_debounces
    WHERE debounce_key = NEW.debounce_key AND event_type = NEW.event_type AND tenant = coalesce(NEW.tenant, '')
      AND due_at <= NEW.created_at;
    UPDATE outbox_events SET status = 'superseded', processed_at = NEW.created_at
    WHERE +status = 'pending' AND id = (
        SELECT event_id FROM outbox_debounces
        WHERE debounce_key = NEW.debounce_key AND event_type = NEW.event_type AND tenant = coalesce(NEW.tenant, ''));

    -- The aggregate `min` passes over NULL, which stands for no deadline.
    INSERT INTO outbox_debounces (event_id, event_type, tenant, debounce_key, due_at, deadline)
    SELECT NEW.id, NEW.event_type, coalesce(NEW.tenant, ''), NEW.debounce_key,
           min(moment), min(CASE WHEN is_deadline THEN moment END)
    FROM (SELECT strftime('%Y-%m-%d %H:%M:%f', NEW.created_at, (NEW.debounce_ms / 1000.0) || ' seconds') AS moment,
                 0 AS is_deadline
          UNION ALL
          SELECT strftime('%Y-%m-%d %H:%M:%f', NEW.created_at, (NEW.debounce_max_ms / 1000.0) || ' seconds'), 1
          UNION ALL
          SELECT deadline, 1 FROM outbox_debounces
          WHERE debounce_key = NEW.debounce_key AND event_type = NEW.event_type AND tenant = coalesce(NEW.tenant, ''));
    DELETE FROM outbox_debounces
    WHERE debounce_key = NEW.debounce_key AND event_type = NEW.event_type AND tenant = coalesce(NEW.tenant, '')
      AND event_id <> NEW.id;
    UPDATE outbox_events SET available_at = (SELECT due_at FROM outbox_debounces WHERE event_id = NEW.id)
    WHERE id = NEW.id;
END;

-- So that `erase` leaves no key behind.
CREATE TRIGGER outbox_forget_debounce AFTER DELETE ON outbox_events WHEN OLD.debounce_key IS NOT NULL
BEGIN
    DELETE FROM outbox_debounces WHERE event_id = OLD.id;
END;

-- Frees the new event's dedupe key if the life of the event that has it is over.
CREATE TRIGGER outbox_free_dedupe_key BEFORE INSERT ON outbox_events WHEN NEW.dedupe_ms IS NOT NULL
BEGIN
    UPDATE outbox_events SET dedupe_key = NULL
    WHERE dedupe_key = NEW.dedupe_key AND event_type = NEW.event_type
      AND dedupe_ms < round((julianday('now') - julianday(created_at)) * 86400000);
END;

CREATE TRIGGER outbox_dedupe_for AFTER INSERT ON outbox_events WHEN NEW.dedupe_ms IS NOT NULL
BEGIN
    SELECT RAISE(ABORT, 'dedupe_ms_is_from_1_to_100_years') WHERE NEW.dedupe_ms NOT BETWEEN 1 AND 3153600000000;
    SELECT RAISE(ABORT, 'dedupe_ms_needs_a_dedupe_key') WHERE NEW.dedupe_key IS NULL;
    INSERT INTO outbox_dedupe_expiries (event_id, nonce, expires_at)
    VALUES (NEW.id, NEW.nonce,
            CAST(round((julianday(NEW.created_at) - 2440587.5) * 86400000) + NEW.dedupe_ms + 1 AS INTEGER));
END;
