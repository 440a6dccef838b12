
-- Workers of protocol 1 know nothing of protocols, so the schema itself watches them.

-- Copied and not renamed, because SQLite refuses to rename while any view in the file is broken.
CREATE TABLE outbox_handler_ids (
    name            TEXT PRIMARY KEY,
    subscription_id INTEGER NOT NULL
) WITHOUT ROWID;
INSERT INTO outbox_handler_ids SELECT name, subscription_id FROM outbox_handler_names;
DROP TABLE outbox_handler_names;

-- A view cannot RAISE. A bad JSON path fails the query too, and the error quotes the path.
CREATE VIEW outbox_handler_names AS
SELECT name, subscription_id FROM outbox_handler_ids
WHERE json_extract('1', (
    SELECT CASE WHEN max(coalesce(oldest_protocol, version)) <= 1 THEN '$'
                ELSE 'this program is too old for the outbox: it speaks protocol 1. Deploy a newer release' END
    FROM outbox_migrations));

CREATE TRIGGER outbox_handler_names_insert INSTEAD OF INSERT ON outbox_handler_names
BEGIN
    INSERT INTO outbox_handler_ids (name, subscription_id) VALUES (NEW.name, NEW.subscription_id);
END;

CREATE TRIGGER outbox_handler_names_update INSTEAD OF UPDATE ON outbox_handler_names
BEGIN
    UPDATE outbox_handler_ids SET subscription_id = NEW.subscription_id WHERE name = OLD.name;
END;

CREATE TRIGGER outbox_handler_names_delete INSTEAD OF DELETE ON outbox_handler_names
BEGIN
    DELETE FROM outbox_handler_ids WHERE name = OLD.name;
END;

CREATE TRIGGER outbox_check_worker BEFORE INSERT ON outbox_workers
WHEN NEW.protocol < (SELECT max(coalesce(oldest_protocol, version)) FROM outbox_migrations)
BEGIN
    SELECT RAISE(ABORT, 'this program is too old for the outbox. Deploy a newer release');
END;

CREATE TABLE outbox_held_routes (
    event_type      TEXT NOT NULL,
    subscription_id INTEGER NOT NULL,
    since           INTEGER NOT NULL,
    prefix          TEXT,
    PRIMARY KEY (event_type, subscription_id)
) WITHOUT ROWID;

-- The held jobs that each event should get.
CREATE VIEW outbox_held_matches AS
SELECT e.id AS event_id, h.subscription_id, e.due_ms
FROM outbox_events e, outbox_held_routes h JOIN outbox_subscriptions s ON s.id = h.subscription_id
WHERE NOT s.retired
  AND (e.event_type = h.event_type OR substr(e.event_type, 1, length(h.prefix)) = h.prefix AND NOT EXISTS (
           SELECT 1 FROM outbox_reserved_types reserved
           WHERE substr(e.event_type, 1, length(reserved.prefix)) = reserved.prefix))
  AND NOT EXISTS (SELECT 1 FROM outbox_routes r
                  WHERE r.event_type = e.event_type AND r.subscription_id = h.subscription_id);

-- Only a relay of protocol 1 sets `last_error` while it marks an event, so no later one pays for this.
CREATE TRIGGER outbox_protocol_1_relay AFTER UPDATE OF last_error ON outbox_events
WHEN OLD.status = 'pending' AND NEW.status <> 'pending'
BEGIN
    SELECT RAISE(ABORT, 'this program is too old for the outbox: it speaks protocol 1. Deploy a newer release')
    WHERE (SELECT max(coalesce(oldest_protocol, version)) FROM outbox_migrations) > 1;

    -- Adding the subscription keeps the new ids apart, without a window function.
    INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at, state)
    SELECT DISTINCT ((SELECT coalesce(max(id), 0) FROM outbox_jobs) / 256 + subscription_id) * 256,
           subscription_id, '[' || event_id || ']', event_id, event_id, due_ms, 'held'
    FROM outbox_held_matches WHERE event_id = NEW.id;

    UPDATE outbox_events SET status = 'dispatched', last_error = NULL
    WHERE id = NEW.id AND NEW.status = 'dead'
      AND EXISTS (SELECT 1 FROM outbox_held_matches WHERE event_id = NEW.id);
END;
