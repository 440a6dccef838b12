
-- NOTIFY makes commits queue up, so of the transactions that overlap only one sends it. One that
-- has sent it cannot be prepared for two-phase commit, so `SET LOCAL outbox.notify = off` opts out.
CREATE FUNCTION outbox_v2_wake_relay() RETURNS trigger LANGUAGE plpgsql
AS $$
BEGIN
    IF (CASE WHEN current_setting('outbox.notify', true) IN ('off', 'false') THEN false
             ELSE pg_try_advisory_xact_lock(TG_RELID::integer, 0) END) THEN
        NOTIFY outbox_events;
    END IF;
    RETURN NULL;
END
$$;

DROP TRIGGER outbox_wake_relay ON outbox_events;
CREATE TRIGGER outbox_wake_relay BEFORE INSERT ON outbox_events
    FOR EACH STATEMENT EXECUTE FUNCTION outbox_v2_wake_relay();
