
-- The sequences whose next id is not above those in use, as after a move by logical replication, each
-- with the statement that mends it. One that this role may not look at is left out.
CREATE FUNCTION outbox_sequences_behind()
RETURNS TABLE (name text, next_id bigint, highest_id bigint, remedy text) LANGUAGE plpgsql
AS $$
DECLARE
    counter regclass;
    step bigint;
BEGIN
    FOR counter, highest_id IN
        SELECT pg_get_serial_sequence(owner, 'id'), highest FROM (VALUES
            -- Jobs may have outlived their events.
            ('outbox_events', greatest((SELECT max(id) FROM outbox_events),
                                       (SELECT last_event FROM outbox_jobs
                                        ORDER BY first_event DESC, last_event DESC LIMIT 1))),
            ('outbox_jobs', (SELECT max(id) FROM outbox_jobs)),
            ('outbox_subscriptions', (SELECT max(id) FROM outbox_subscriptions))
        ) AS in_use (owner, highest)
    LOOP
        CONTINUE WHEN has_sequence_privilege(counter, 'SELECT, USAGE') IS NOT TRUE;
        -- Without SELECT, a sequence that was restarted and not used since is taken to be at its start.
        SELECT format('%s.%I', relnamespace::regnamespace, relname), seqincrement,
               coalesce(pg_sequence_last_value(counter) + seqincrement, seqstart)
        INTO name, step, next_id FROM pg_sequence JOIN pg_class ON oid = seqrelid WHERE seqrelid = counter;
        IF has_sequence_privilege(counter, 'SELECT') THEN
            EXECUTE format('SELECT last_value + is_called::integer * $1 FROM %s', name) INTO next_id USING step;
        END IF;
        IF next_id <= highest_id THEN
            remedy := format('SELECT setval(%1$L, greatest(nextval(%1$L), %2$s))', name,
                             highest_id / step * step);
            RETURN NEXT;
        END IF;
    END LOOP;
END
$$;
