
-- Events by id. A payload over `max_bytes` is left out, to be read when its job starts.
-- `extras` is what few events have or few workers need, in one column so that the others pay little
-- for it. `with_details` adds what only a raw event shows.
CREATE FUNCTION outbox_v2_load(ids bigint[], max_bytes bigint, with_details boolean)
RETURNS TABLE (id bigint, nonce bigint, event_type text, bytes bigint, payload text, extras text,
               relayed_at bigint)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        -- An event that has not arrived here yet would pass for deleted.
        RAISE 'the connection reaches a standby' USING ERRCODE = 'read_only_sql_transaction';
    END IF;
    RETURN QUERY
    SELECT e.id, e.nonce, e.event_type::text, e.size, CASE WHEN e.size <= max_bytes THEN e.payload END,
           CASE WHEN e.size > max_bytes THEN NULL
                WHEN with_details
                THEN json_build_array(version, correlation_id, causation_id, headers, tenant, ordering_key,
                                      outbox_ms(least(greatest(created_at, 'epoch'), '9999-01-01')), priority,
                                      origin)::text
                WHEN version <> 1 OR coalesce(correlation_id, causation_id, headers, tenant) IS NOT NULL
                THEN json_build_array(version, correlation_id, causation_id, headers, tenant)::text END,
           CASE WHEN status <> 'pending'
                THEN outbox_ms(least(greatest(processed_at, 'epoch'), '9999-01-01')) END
    FROM (SELECT *, octet_length(e.payload)::bigint + coalesce(octet_length(headers), 0) AS size
          FROM outbox_events e WHERE e.id = ANY (ids)
            -- A row that is only kept for its dedupe key is no event.
            AND (dedupe_ms IS NULL OR processed_at IS NOT NULL OR status <> 'dispatched')) AS e;
END
$$;
