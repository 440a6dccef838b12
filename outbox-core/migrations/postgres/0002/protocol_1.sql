
-- Workers of protocol 1 know nothing of protocols, so the schema itself watches them.

CREATE FUNCTION outbox_require_protocol(protocol bigint) RETURNS boolean LANGUAGE plpgsql STABLE
AS $$
DECLARE
    oldest bigint := (SELECT max(coalesce(oldest_protocol, version)) FROM outbox_migrations);
BEGIN
    IF protocol < oldest THEN
        RAISE 'this program is too old for the outbox: it speaks protocol %, and the oldest that is '
              'still served is %. Deploy a newer release', protocol, oldest USING ERRCODE = 'OBX02';
    END IF;
    RETURN true;
END
$$;

-- Reading this is the first thing that such a worker does, so one that is too old ends at its start.
ALTER TABLE outbox_handler_names RENAME TO outbox_handler_ids;
CREATE VIEW outbox_handler_names AS
SELECT name, subscription_id FROM outbox_handler_ids WHERE outbox_require_protocol(1);

-- The oldest protocol is raised while nobody shares this lock, so no worker registers unseen meanwhile.
CREATE FUNCTION outbox_check_worker() RETURNS trigger LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared('outbox_jobs'::regclass::integer, 2);
    PERFORM outbox_require_protocol(NEW.protocol);
    RETURN NEW;
END
$$;

CREATE TRIGGER outbox_check_worker BEFORE INSERT ON outbox_workers
    FOR EACH ROW EXECUTE FUNCTION outbox_check_worker();

-- The routes of handlers that such a worker would get wrong. They move to `outbox_routes` once none
-- is alive. Until then each matching event gets a job in the state 'held', which nobody claims.
CREATE TABLE outbox_held_routes (
    event_type      text NOT NULL,
    subscription_id bigint NOT NULL,
    since           bigint NOT NULL,
    prefix          text,
    PRIMARY KEY (event_type, subscription_id)
);

CREATE FUNCTION outbox_hold_jobs(event bigint) RETURNS void LANGUAGE plpgsql
AS $$
BEGIN
    INSERT INTO outbox_jobs (subscription_id, events, first_event, last_event, due_at, state)
    SELECT DISTINCT h.subscription_id, ARRAY[event], event, event,
           outbox_ms(greatest(available_at, created_at, 'epoch')), 'held'
    FROM outbox_events e, outbox_held_routes h JOIN outbox_subscriptions s ON s.id = h.subscription_id
    WHERE e.id = event AND NOT s.retired
      AND (e.event_type = h.event_type OR starts_with(e.event_type, h.prefix) AND NOT EXISTS (
               SELECT FROM outbox_reserved_types reserved WHERE starts_with(e.event_type, reserved.prefix)))
      AND NOT EXISTS (SELECT FROM outbox_routes r
                      WHERE r.event_type = e.event_type AND r.subscription_id = h.subscription_id);
    IF FOUND THEN
        UPDATE outbox_events SET status = 'dispatched', last_error = NULL
        WHERE id = event AND status || '' = 'dead';
    END IF;
END
$$;

CREATE FUNCTION outbox_protocol_1_relay() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    PERFORM outbox_require_protocol(1);
    PERFORM outbox_hold_jobs(NEW.id) WHERE EXISTS (SELECT FROM outbox_held_routes);
    RETURN NULL;
END
$$;

-- Only a relay of protocol 1 sets `last_error` while it marks an event, so no later one pays for this.
CREATE TRIGGER outbox_protocol_1_relay AFTER UPDATE OF last_error ON outbox_events
    FOR EACH ROW WHEN (OLD.status = 'pending' AND NEW.status <> 'pending')
    EXECUTE FUNCTION outbox_protocol_1_relay();
