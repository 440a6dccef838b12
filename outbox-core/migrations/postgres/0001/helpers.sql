CREATE FUNCTION outbox_ms(moment timestamptz) RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT floor(date_part('epoch', moment) * 1000)::bigint $$;

CREATE FUNCTION outbox_now() RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT outbox_ms(statement_timestamp()) $$;

-- The members of a run, or of a JSON array of ids, as SQLite's `json_each` gives them.
CREATE FUNCTION outbox_each(ids bigint[]) RETURNS TABLE (key bigint, value bigint)
LANGUAGE sql IMMUTABLE
AS $$ SELECT place - 1, id FROM unnest(ids) WITH ORDINALITY AS member (id, place) $$;

CREATE FUNCTION outbox_ids(ids text) RETURNS bigint[] LANGUAGE sql STABLE
AS $$ SELECT translate(ids, '[]', '{}')::bigint[] $$;

CREATE FUNCTION outbox_each(ids text) RETURNS TABLE (key bigint, value bigint) LANGUAGE sql STABLE
AS $$ SELECT * FROM outbox_each(outbox_ids(ids)) $$;

-- Held by whoever adds to, or takes from, the jobs of an ordering key.
CREATE FUNCTION outbox_lock_order() RETURNS void LANGUAGE sql
AS $$ SELECT pg_advisory_xact_lock('outbox_jobs'::regclass::integer, 1) $$;

-- Held by whoever changes subscriptions. Relays share it.
CREATE FUNCTION outbox_lock_registry() RETURNS void LANGUAGE sql
AS $$ SELECT pg_advisory_xact_lock('outbox_jobs'::regclass::integer, 2) $$;

-- Tells other processes, if there are any, which subscriptions have new jobs. An empty list stands
-- for all.
CREATE FUNCTION outbox_announce(sender bigint, subscriptions bigint[]) RETURNS void LANGUAGE plpgsql
AS $$
BEGIN
    IF cardinality(subscriptions) > 0 THEN
        PERFORM pg_notify('outbox_jobs', sender || ':' || CASE
            WHEN cardinality(subscriptions) <= 256 THEN array_to_string(subscriptions, ',') ELSE '' END)
        FROM (SELECT FROM outbox_workers OFFSET 1 LIMIT 1) AS another;
    END IF;
END
$$;

-- NOTIFY makes commits queue up, so of the transactions that overlap only one sends it.
CREATE FUNCTION outbox_wake_relay() RETURNS trigger LANGUAGE plpgsql
AS $$
BEGIN
    IF pg_try_advisory_xact_lock(TG_RELID::integer, 0) THEN
        NOTIFY outbox_events;
    END IF;
    RETURN NULL;
END
$$;

CREATE TRIGGER outbox_wake_relay BEFORE INSERT ON outbox_events
    FOR EACH STATEMENT EXECUTE FUNCTION outbox_wake_relay();

