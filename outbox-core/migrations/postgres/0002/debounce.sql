
-- Debouncing, by the rule of the engine's `queue/debounce.rs`. The rule goes by the times of the commits
-- alone, so a relay that is late finds the same bursts.
--
-- Publishers only insert, so a debounced event is due at once, and the relay sorts it out on first
-- sight. What it decides is kept in `outbox_debounces`, as the event may be locked by someone else.

-- Adds the oldest new events of these keys to their bursts. Returns the events that this superseded.
CREATE FUNCTION outbox_v2_join_bursts(digests bytea[]) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    -- Events may have committed in another order than they were picked in, so it takes more than those.
    for_each integer := greatest(2, 2000 / greatest(cardinality(digests), 1));
    burst record;
    latest outbox_debounces;
    arrival outbox_debounces;
    joins boolean;
    superseded bigint[] := '{}';
BEGIN
    FOR burst IN SELECT digest, count(*) AS picked FROM unnest(digests) AS digest GROUP BY digest LOOP
        SELECT * INTO latest FROM outbox_debounces
        WHERE digest = burst.digest AND state = 'last' ORDER BY place DESC LIMIT 1;
        FOR arrival IN
            SELECT * FROM outbox_debounces WHERE digest = burst.digest AND state = 'new'
            ORDER BY place LIMIT burst.picked * for_each
        LOOP
            -- A relay of protocol 1 may have run this one before `latest` had committed.
            IF latest.state = 'new' AND NOT EXISTS (
                SELECT FROM outbox_events
                WHERE id = arrival.event_id AND nonce = arrival.nonce AND status || '' = 'pending')
            THEN
                DELETE FROM outbox_debounces WHERE event_id = arrival.event_id AND nonce = arrival.nonce;
                CONTINUE;
            END IF;
            joins := arrival.due_at - arrival.quiet < latest.due_at;
            IF joins THEN
                superseded := array_append(superseded, latest.event_id);
                arrival.deadline := least(arrival.deadline, latest.deadline);
                arrival.due_at := least(arrival.due_at, arrival.deadline);
            END IF;
            IF latest.event_id IS NOT NULL THEN
                UPDATE outbox_debounces SET state = CASE WHEN joins THEN 'superseded' ELSE 'final' END,
                                            due_at = latest.due_at
                WHERE event_id = latest.event_id AND nonce = latest.nonce;
            END IF;
            latest := arrival;
        END LOOP;
        IF latest.state = 'new' THEN
            UPDATE outbox_debounces SET state = 'last', due_at = latest.due_at, deadline = latest.deadline
            WHERE event_id = latest.event_id AND nonce = latest.nonce;
        END IF;
    END LOOP;
    RETURN superseded;
END
$$;

-- Takes out of a relay's batch the debounced events that are not to run at `moment`: it marks those
-- that are superseded, and puts off those that are not due. One that has no row here runs.
-- It returns the events that are left, and whether it kept back any that the next batch can take.
CREATE FUNCTION outbox_v2_debounce(picked tid[], moment timestamptz, OUT passed tid[], OUT again boolean)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    debounced bigint[] := ARRAY(
        SELECT id FROM outbox_events WHERE ctid = ANY (picked) AND debounce_key IS NOT NULL);
    superseded bigint[];
    event record;
    moved_to tid;
    withheld tid[] := '{}';
    -- The withheld events that are still due.
    waiting tid[] := '{}';
BEGIN
    passed := picked;
    again := false;
    IF debounced = '{}' THEN
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock('outbox_jobs'::regclass::integer, 7);
    -- If a crash loses this commit, the next relay comes to the same result.
    SET LOCAL synchronous_commit = off;
    superseded := outbox_v2_join_bursts(ARRAY(
        SELECT digest FROM outbox_debounces WHERE event_id = ANY (debounced)));

    -- A superseded event that is locked, as by an open `erase`, is marked when a relay next picks it.
    FOR event IN
        SELECT e.*, d.*
        FROM (SELECT ctid AS location, id, nonce, greatest(available_at, created_at) AS queued_at
              FROM outbox_events WHERE id = ANY (debounced || superseded) AND status || '' = 'pending'
              FOR UPDATE SKIP LOCKED) AS e,
             LATERAL (SELECT state, due_at, digest FROM outbox_debounces
                      WHERE event_id = e.id AND nonce = e.nonce OFFSET 0) AS d
    LOOP
        IF event.state = 'superseded' THEN
            UPDATE outbox_events SET status = 'superseded', processed_at = moment WHERE ctid = event.location;
            DELETE FROM outbox_debounces WHERE event_id = event.id AND nonce = event.nonce;
        ELSIF event.state = 'new' THEN
            -- Too many of its key came before it for one batch.
            waiting := array_append(waiting, event.location);
        ELSIF event.due_at > moment THEN
            UPDATE outbox_events SET available_at = event.due_at WHERE ctid = event.location;
        ELSIF event.due_at > event.queued_at THEN
            -- The relay is late. The event still takes the place in the order that its time gives it.
            UPDATE outbox_events SET available_at = event.due_at WHERE ctid = event.location
            RETURNING ctid INTO moved_to;
            waiting := array_append(waiting, moved_to);
        ELSIF event.state = 'last' AND (
            SELECT due_at - quiet < event.due_at FROM outbox_debounces
            WHERE digest = event.digest AND state = 'new' ORDER BY place LIMIT 1) THEN
            -- The next batch will find it superseded.
            waiting := array_append(waiting, event.location);
        ELSE
            DELETE FROM outbox_debounces WHERE event_id = event.id AND nonce = event.nonce;
            CONTINUE;
        END IF;
        withheld := array_append(withheld, event.location);
    END LOOP;

    passed := ARRAY(SELECT location FROM unnest(picked) AS location WHERE location NOT IN (SELECT unnest(withheld)));
    again := waiting <> '{}';
    IF again THEN
        -- An event that waits holds back the later ones of its ordering key.
        passed := ARRAY(
            SELECT location FROM (
                SELECT location, ordering_key, waits,
                       bool_or(waits) OVER (PARTITION BY ordering_key COLLATE "C" ORDER BY due, id) AS is_behind
                FROM (SELECT ctid AS location, id, ordering_key::text, greatest(available_at, created_at) AS due,
                             ctid IN (SELECT unnest(waiting)) AS waits
                      FROM outbox_events WHERE ctid = ANY (passed || waiting)) AS batch
            ) AS checked WHERE NOT CASE WHEN ordering_key IS NULL THEN waits ELSE is_behind END);
    END IF;
END
$$;
