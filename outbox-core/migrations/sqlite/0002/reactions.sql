
CREATE TABLE outbox_reactions (
    subscription_id INTEGER NOT NULL,
    event_type      TEXT NOT NULL,
    target          TEXT NOT NULL,
    discards        INTEGER NOT NULL,
    PRIMARY KEY (subscription_id, event_type)
) WITHOUT ROWID;

CREATE VIEW outbox_active_reactions AS
SELECT r.subscription_id, r.event_type, s.ordered, t.id AS target_id
FROM outbox_reactions r
JOIN outbox_subscriptions s ON s.id = r.subscription_id AND NOT s.retired
JOIN outbox_handler_ids n ON n.name = r.target
JOIN outbox_subscriptions t ON coalesce(t.successor_id, t.id) = n.subscription_id;

CREATE TABLE outbox_deaths (
    event_id        INTEGER NOT NULL,
    subscription_id INTEGER NOT NULL,
    target_id       INTEGER NOT NULL,
    chunk           INTEGER NOT NULL,
    attempts        INTEGER NOT NULL,
    error           TEXT NOT NULL,
    PRIMARY KEY (event_id, subscription_id)
);

-- An error may quote its event, and programs of the last release erase events with SQL of their own.
CREATE TRIGGER outbox_forget_deaths AFTER DELETE ON outbox_events
BEGIN
    DELETE FROM outbox_deaths WHERE event_id = OLD.id;
    DELETE FROM outbox_failures WHERE event_id = OLD.id;
    DELETE FROM outbox_instance_events WHERE event_id = OLD.id;
END;

-- The jobs that each chunk would give to reactions by dying. SQLite has no procedures, so inserting
-- a row here is what makes its job.
CREATE VIEW outbox_reaction_jobs AS
SELECT j.id AS chunk, member.key AS place, e.id AS event_id, r.subscription_id, j.subscription_id AS target_id,
       j.attempts, coalesce(j.error, '') AS error, j.replay,
       coalesce(j.relayed_at, CAST(round((julianday(e.processed_at) - 2440587.5) * 86400000) AS INTEGER)) AS relayed_at,
       CASE WHEN r.ordered THEN e.ordering_key END AS ordering_key,
       coalesce(e.tenant, '') AS tenant, coalesce(e.priority, 0) AS priority
FROM outbox_jobs j CROSS JOIN outbox_active_reactions r CROSS JOIN json_each(j.events) AS member
CROSS JOIN outbox_events e
WHERE r.target_id = j.subscription_id AND e.id = member.value AND r.event_type IN (e.event_type, '*');

CREATE TRIGGER outbox_make_reaction_job INSTEAD OF INSERT ON outbox_reaction_jobs
BEGIN
    REPLACE INTO outbox_deaths (event_id, subscription_id, target_id, chunk, attempts, error)
    VALUES (NEW.event_id, NEW.subscription_id, NEW.target_id, NEW.chunk, NEW.attempts, NEW.error);
    DELETE FROM outbox_discards WHERE event_id = NEW.event_id AND subscription_id = NEW.subscription_id;

    -- A settlement numbers its new chunks before it writes any, so this id leaves room for a million of them.
    INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at, relayed_at, replay,
                             tenant, priority, ordering_key, state)
    VALUES (((SELECT max(id) FROM outbox_jobs) / 256 + 1000000) * 256, NEW.subscription_id,
            '[' || NEW.event_id || ']', NEW.event_id, NEW.event_id,
            CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER), NEW.relayed_at, NEW.replay,
            NEW.tenant, NEW.priority, NEW.ordering_key,
            CASE WHEN EXISTS (SELECT 1 FROM outbox_jobs
                              WHERE ordering_key = NEW.ordering_key AND subscription_id = NEW.subscription_id)
                 THEN 'blocked' ELSE 'ready' END);
END;

-- A piece that is cut from a dead chunk is no new death.
CREATE TRIGGER outbox_react_to_new AFTER INSERT ON outbox_jobs
WHEN NEW.state = 'dead' AND NOT EXISTS (
    SELECT 1 FROM outbox_jobs WHERE id BETWEEN NEW.id / 256 * 256 AND NEW.id - 1 AND +state = 'dead' AND due_at = NEW.due_at)
BEGIN
    INSERT INTO outbox_reaction_jobs SELECT * FROM outbox_reaction_jobs WHERE chunk = NEW.id ORDER BY place;
END;

CREATE TRIGGER outbox_react AFTER UPDATE OF error ON outbox_jobs
WHEN NEW.state = 'dead' AND OLD.state <> 'dead'
BEGIN
    INSERT INTO outbox_reaction_jobs SELECT * FROM outbox_reaction_jobs WHERE chunk = NEW.id ORDER BY place;
END;
