
-- Debouncing, and dedupe keys with a life of their own. Each needs an index that `outbox_events` cannot
-- get without being read, so an event that uses one gets a row in a table beside it.
ALTER TABLE outbox_events
    ADD COLUMN debounce_key text, ADD COLUMN debounce_ms bigint, ADD COLUMN debounce_max_ms bigint,
    ADD COLUMN dedupe_ms bigint;

-- The debounced events that are pending. `debounce.sql` has the rules.
CREATE TABLE outbox_debounces (
    event_id bigint NOT NULL,
    nonce    bigint NOT NULL,
    -- The order of the commits.
    place    bigint GENERATED ALWAYS AS IDENTITY,
    -- While the row is new, these two are the event's own, counted from its commit. Then they are its burst's.
    due_at   timestamptz NOT NULL,
    deadline timestamptz,
    quiet    interval NOT NULL,
    -- new, last (of its burst so far), final (a later burst has begun) or superseded.
    state    text NOT NULL DEFAULT 'new',
    -- Of the type, the tenant and the key. As a hash, it keeps nothing of an event that is erased.
    digest   bytea NOT NULL,
    PRIMARY KEY (event_id, nonce)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);
CREATE INDEX outbox_debounces_key ON outbox_debounces (digest, state, place);

-- When to free the dedupe keys that have a life of their own, in milliseconds since 1970.
CREATE TABLE outbox_dedupe_expiries (
    event_id   bigint NOT NULL,
    nonce      bigint NOT NULL,
    expires_at bigint NOT NULL,
    PRIMARY KEY (event_id, nonce)
) WITH (vacuum_truncate = false);
CREATE INDEX outbox_dedupe_expiries_time ON outbox_dedupe_expiries (expires_at);

-- It runs as the publisher commits, which is the only time at which the order of commits can be seen.
-- It only inserts, so it waits for nobody and gives SERIALIZABLE no conflict. It runs as its owner, since a
-- publisher may only insert events.
CREATE FUNCTION outbox_open_window() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    century_ms CONSTANT bigint := 3153600000000;
    broken text := CASE
        WHEN octet_length(NEW.debounce_key) NOT BETWEEN 1 AND 512 THEN 'debounce_key_has_1_to_512_bytes'
        WHEN NEW.debounce_key IS NOT NULL AND (NEW.dedupe_key IS NOT NULL OR NEW.available_at IS NOT NULL)
            THEN 'debounce_key_excludes_dedupe_key_and_available_at'
        WHEN NEW.debounce_key IS NOT NULL AND coalesce(NEW.debounce_ms, 0) NOT BETWEEN 1 AND century_ms
            THEN 'debounce_ms_is_from_1_to_100_years'
        WHEN NEW.debounce_max_ms NOT BETWEEN NEW.debounce_ms AND century_ms
            THEN 'debounce_max_ms_is_from_debounce_ms_to_100_years'
        WHEN NEW.dedupe_ms NOT BETWEEN 1 AND century_ms THEN 'dedupe_ms_is_from_1_to_100_years'
        WHEN NEW.dedupe_ms IS NOT NULL AND NEW.dedupe_key IS NULL THEN 'dedupe_ms_needs_a_dedupe_key' END;
    moment timestamptz := clock_timestamp();
BEGIN
    IF NEW.created_at < transaction_timestamp() THEN
        -- It is being restored from a dump, which has its other row too.
        RETURN NULL;
    ELSIF broken IS NOT NULL THEN
        RAISE 'an event of the type "%" breaks the rule %', NEW.event_type, broken
            USING ERRCODE = 'check_violation';
    END IF;
    PERFORM set_config('search_path', format('pg_catalog, %I, pg_temp', TG_TABLE_SCHEMA), true);
    IF NEW.debounce_key IS NOT NULL THEN
        INSERT INTO outbox_debounces (event_id, nonce, due_at, deadline, quiet, digest)
        VALUES (NEW.id, NEW.nonce, moment + NEW.debounce_ms * interval '1 ms',
                moment + NEW.debounce_max_ms * interval '1 ms', NEW.debounce_ms * interval '1 ms',
                sha256(convert_to(ARRAY[NEW.event_type::text, coalesce(NEW.tenant::text, ''), NEW.debounce_key]::text,
                                  getdatabaseencoding())));
    ELSE
        INSERT INTO outbox_dedupe_expiries (event_id, nonce, expires_at)
        VALUES (NEW.id, NEW.nonce, outbox_ms(NEW.created_at) + NEW.dedupe_ms + 1);
    END IF;
    RETURN NULL;
END
$$;
-- Nobody else may put it on a table of their own. Firing it needs no such right.
REVOKE ALL ON FUNCTION outbox_open_window() FROM PUBLIC;

CREATE CONSTRAINT TRIGGER outbox_open_window AFTER INSERT ON outbox_events
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    WHEN (NEW.debounce_key IS NOT NULL OR NEW.dedupe_ms IS NOT NULL)
    EXECUTE FUNCTION outbox_open_window();

-- Frees the new event's dedupe key if the life of the event that has it is over, so that no worker need
-- have seen to that. Above READ COMMITTED the look alone could abort the publisher, so it is left to them.
CREATE FUNCTION outbox_free_dedupe_key() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        PERFORM set_config('search_path', format('pg_catalog, %I, pg_temp', TG_TABLE_SCHEMA), true);
        UPDATE outbox_events SET dedupe_key = NULL
        WHERE dedupe_key = NEW.dedupe_key AND event_type = NEW.event_type
          AND dedupe_ms < (date_part('epoch', statement_timestamp()) - date_part('epoch', created_at)) * 1000;
    END IF;
    RETURN NEW;
END
$$;
REVOKE ALL ON FUNCTION outbox_free_dedupe_key() FROM PUBLIC;

CREATE TRIGGER outbox_free_dedupe_key BEFORE INSERT ON outbox_events
    FOR EACH ROW WHEN (NEW.dedupe_ms IS NOT NULL) EXECUTE FUNCTION outbox_free_dedupe_key();
