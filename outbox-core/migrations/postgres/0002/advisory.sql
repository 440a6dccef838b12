
-- The advisory locks of protocol 2. Each lasts until its transaction ends, and its first key is the
-- oid of `outbox_jobs`. A transaction takes those that it needs in this order, and before any chunk.
--
--   second key   held by                                    shared by
--   5            whoever records handlers or a worker
--   2            whoever changes what relays read           relays, and the holder of 5
--   1            protocol 1, for the jobs of any key        the holders of all below
--   4            whoever revives dead events
--   3            the relay whose turn it is, to keep order
--   7            the relay that sorts debounced events into bursts
--   -id          whoever adds to, or takes from, the jobs of that subscription's keys

-- Keeps other recorders out, of both protocols. Relays go on.
CREATE FUNCTION outbox_v2_lock_registry() RETURNS void LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('outbox_jobs'::regclass::integer, 5);
    PERFORM pg_advisory_xact_lock_shared('outbox_jobs'::regclass::integer, 2);
END
$$;

-- Stops the relays, so that none sees routes or options change within a batch. It needs the lock above,
-- and is taken as late as can be.
CREATE FUNCTION outbox_v2_lock_routes() RETURNS void LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('outbox_jobs'::regclass::integer, 2);
END
$$;

CREATE FUNCTION outbox_v2_lock_revival() RETURNS void LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared('outbox_jobs'::regclass::integer, 1);
    PERFORM pg_advisory_xact_lock('outbox_jobs'::regclass::integer, 4);
END
$$;

-- Without it, one transaction could queue a chunk behind another that a second is just deleting.
CREATE FUNCTION outbox_v2_lock_keys(subscriptions bigint[]) RETURNS void LANGUAGE plpgsql
AS $$
BEGIN
    IF subscriptions <> '{}' THEN
        PERFORM pg_advisory_xact_lock_shared('outbox_jobs'::regclass::integer, 1);
        PERFORM pg_advisory_xact_lock('outbox_jobs'::regclass::integer, -(id % 2147483648)::integer)
        FROM (SELECT DISTINCT id FROM unnest(subscriptions) AS id ORDER BY id) AS in_order;
    END IF;
END
$$;
