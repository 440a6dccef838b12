
-- Claiming from a subscription's lines in turn, by the rules of the engine's `queue/turns.rs`. Only
-- `outbox_v2_claim` calls these, and they run under its settings. `since` is its low watermark.

-- Nothing makes a turn for jobs with neither tenant nor priority, so that programs which use neither pay
-- nothing. Their line gets one here, once it has others to share with.
CREATE FUNCTION outbox_v2_add_plain_turn(subscription bigint, since bigint) RETURNS void LANGUAGE plpgsql
AS $$
BEGIN
    INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at, first_due)
    SELECT subscription, '', 0, head.due_at, head.due_at
    FROM (SELECT due_at FROM outbox_jobs
          WHERE state || '' = 'ready' AND subscription_id = subscription AND tenant = '' AND priority = 0
            AND due_at >= since
          ORDER BY due_at LIMIT 1) AS head
    WHERE NOT EXISTS (SELECT FROM outbox_turns
                      WHERE subscription_id = subscription AND tenant = '' AND priority = 0
                        AND due_at >= since AND first_due <= head.due_at);
END
$$;

-- When the subscription's first turn is due. NULL if it has none.
CREATE FUNCTION outbox_v2_first_turn(subscription bigint, since bigint) RETURNS bigint LANGUAGE plpgsql
AS $$
BEGIN
    RETURN (SELECT min(head.due_at) FROM unnest(ARRAY[1, 0, -1]::smallint[]) AS level, LATERAL (
                SELECT due_at FROM outbox_turns
                WHERE subscription_id = subscription AND subscription_id <> 0 AND priority = level AND due_at >= since
                ORDER BY due_at LIMIT 1) AS head);
END
$$;

-- What a tenant's own limits leave of a turn of `share` jobs, and from when its next turn may be due.
-- `running` has a tenant for each call that runs.
CREATE FUNCTION outbox_v2_allow_tenant(
    cutter outbox_v2_cutter, options outbox_subscriptions, line_tenant text, since bigint, share bigint,
    running text[], OUT jobs bigint, OUT chunks bigint, OUT next_ns bigint, OUT next_turn bigint,
    OUT is_paused boolean
) LANGUAGE plpgsql
AS $$
DECLARE
    now_ns bigint := cutter.at_ms * 1000000;
    step bigint := options.tenant_rate_step_ns + options.tenant_rate_step_ns / 40;
BEGIN
    jobs := share;
    chunks := least(share, options.tenant_concurrency - cardinality(array_positions(running, line_tenant)));
    is_paused := EXISTS (SELECT FROM outbox_paused_tenants
                         WHERE tenant = line_tenant AND subscription_id IN (0, cutter.subscription));
    IF is_paused THEN
        chunks := 0;
    ELSIF chunks <= 0 THEN
        next_turn := cutter.at_ms + 1000;
    ELSIF cutter.call IS NOT NULL THEN
        chunks := share;
    END IF;
    IF step IS NOT NULL THEN
        SELECT least(greatest(coalesce(max(rate_next_ns), now_ns), now_ns - 20000000), now_ns + step)
        INTO next_ns FROM outbox_turns
        WHERE subscription_id = cutter.subscription AND tenant = line_tenant AND due_at >= since
          AND rate_next_ns IS NOT NULL;
        jobs := CASE WHEN next_ns > now_ns THEN 0 ELSE least(share, (now_ns - next_ns) / step + 1) END;
    END IF;
END
$$;

-- Returns what `outbox_v2_cut` does. `has_rules` is whether any tenant has a limit or is paused. The
-- arguments from `turn_jobs` on are those of the request.
CREATE FUNCTION outbox_v2_take_turns(
    cutter outbox_v2_cutter, options outbox_subscriptions, limited boolean, has_rules boolean, allowed_jobs bigint,
    allowed_chunks bigint, since bigint, turn_jobs bigint, reserved jsonb, passed_over text[], max_crashes bigint
) RETURNS SETOF outbox_jobs LANGUAGE plpgsql
AS $$
DECLARE
    for_suspects boolean := max_crashes IS NOT NULL;
    running text[] := '{}';
    turns_left integer := 512;
    level smallint;
    level_jobs bigint;
    tenants text[];
    line_tenant text;
    share bigint;
    has_progressed boolean;
    line_from bigint;
    has_turn boolean;
    turn_allows bigint;
    turn_chunks bigint;
    slack bigint;
    next_ns bigint;
    next_turn bigint;
    is_paused boolean;
    candidates refcursor;
    piece outbox_jobs;
    taken bigint;
    rate_due bigint;
BEGIN
    IF options.tenant_concurrency IS NOT NULL THEN
        running := ARRAY(SELECT tenant FROM (
            SELECT DISTINCT tenant, owner, call, CASE WHEN call IS NULL THEN id END FROM outbox_jobs
            WHERE subscription_id = cutter.subscription AND state = 'running'
              AND (owner = cutter.worker AND call = cutter.call) IS NOT TRUE) AS calls);
    END IF;

    FOR pass IN 1 .. 5 LOOP
        level := (ARRAY[-1, 0, 1, 0, -1])[pass];
        level_jobs := CASE pass WHEN 1 THEN coalesce((reserved ->> 'low')::bigint, 0)
                                WHEN 2 THEN coalesce((reserved ->> 'normal')::bigint, 0)
                                ELSE allowed_jobs END;
        WHILE least(level_jobs, allowed_jobs, allowed_chunks, turns_left) > 0 LOOP
            IF for_suspects THEN
                tenants := ARRAY(SELECT tenant FROM (
                    SELECT tenant, row_number() OVER (ORDER BY due_at, id) AS place FROM outbox_jobs
                    WHERE state = 'suspect' AND subscription_id = cutter.subscription
                      AND due_at <= cutter.at_ms AND priority = level AND crashes <= max_crashes
                    ORDER BY due_at, id LIMIT 64
                    ) AS in_order GROUP BY tenant ORDER BY min(place));
            ELSE
                tenants := ARRAY(SELECT tenant FROM (
                    SELECT tenant, row_number() OVER (ORDER BY due_at, id) AS place FROM (
                        SELECT tenant, due_at, id FROM outbox_turns
                        WHERE subscription_id = cutter.subscription AND subscription_id <> 0 AND priority = level
                          AND due_at BETWEEN since AND cutter.at_ms
                        ORDER BY due_at, id LIMIT 64) AS due
                    ) AS in_order GROUP BY tenant ORDER BY min(place));
            END IF;
            EXIT WHEN tenants = '{}';
            share := CASE WHEN passed_over IS NOT NULL THEN turn_jobs ELSE greatest(
                turn_jobs, (least(level_jobs, allowed_jobs, allowed_chunks) - 1) / cardinality(tenants) + 1) END;
            has_progressed := false;

            FOREACH line_tenant IN ARRAY tenants LOOP
                EXIT WHEN least(level_jobs, allowed_jobs, allowed_chunks, turns_left) <= 0;
                turns_left := turns_left - 1;
                turn_allows := least(share, level_jobs, allowed_jobs);
                turn_chunks := turn_allows;
                slack := CASE WHEN turn_allows >= 32 AND NOT limited
                              THEN least(turn_allows / 2, least(level_jobs, allowed_jobs) - turn_allows) ELSE 0 END;
                IF has_rules THEN
                    SELECT * INTO turn_allows, turn_chunks, next_ns, next_turn, is_paused
                    FROM outbox_v2_allow_tenant(cutter, options, line_tenant, since, turn_allows, running);
                END IF;
                turn_chunks := CASE WHEN line_tenant = ANY (passed_over) THEN 0
                                    ELSE least(turn_chunks, allowed_chunks) END;

                IF for_suspects THEN
                    has_turn := true;
                    OPEN candidates NO SCROLL FOR SELECT * FROM outbox_jobs
                        WHERE state = 'suspect' AND subscription_id = cutter.subscription AND due_at <= cutter.at_ms
                          AND tenant = line_tenant AND priority = level AND crashes <= max_crashes
                        ORDER BY due_at, id FOR UPDATE SKIP LOCKED;
                ELSE
                    -- The line's turns become one. Those that another claim holds are left for it to renew.
                    WITH seen AS (
                        SELECT ctid AS place, first_due FROM outbox_turns
                        WHERE subscription_id = cutter.subscription AND tenant = line_tenant AND priority = level
                          AND due_at >= since
                        ORDER BY due_at LIMIT 1000
                    ), ended AS (
                        DELETE FROM outbox_turns WHERE ctid = ANY (ARRAY(
                            SELECT ctid FROM outbox_turns WHERE ctid = ANY (ARRAY(SELECT place FROM seen))
                            FOR UPDATE SKIP LOCKED))
                        RETURNING true
                    )
                    SELECT (SELECT min(first_due) FROM seen), EXISTS (SELECT FROM ended) INTO line_from, has_turn;
                    -- Opened after that, so it sees the jobs of every turn that has been deleted.
                    OPEN candidates NO SCROLL FOR SELECT * FROM outbox_jobs
                        WHERE state || '' = 'ready' AND subscription_id = cutter.subscription
                          AND tenant = line_tenant AND priority = level AND due_at BETWEEN line_from AND cutter.at_ms
                        ORDER BY due_at, id FOR UPDATE SKIP LOCKED;
                END IF;

                taken := 0;
                FOR piece IN SELECT * FROM outbox_v2_cut(cutter, candidates, turn_allows, turn_chunks, slack, false) LOOP
                    CONTINUE WHEN piece.state <> 'running';
                    RETURN NEXT piece;
                    taken := taken + piece.size;
                    allowed_chunks := allowed_chunks - 1;
                    IF options.tenant_concurrency IS NOT NULL AND cutter.call IS NULL THEN
                        running := running || line_tenant;
                    END IF;
                END LOOP;
                allowed_jobs := allowed_jobs - taken;
                level_jobs := level_jobs - taken;
                has_progressed := has_progressed OR has_turn OR taken > 0;

                IF is_paused THEN
                    -- It looks again, as the turn of a `resume` may be among those that were deleted.
                    next_turn := (SELECT cutter.at_ms + 60000 FROM outbox_paused_tenants
                                  WHERE tenant = line_tenant AND subscription_id IN (0, cutter.subscription) LIMIT 1);
                END IF;
                IF has_turn THEN
                    next_ns := next_ns + taken * (options.tenant_rate_step_ns + options.tenant_rate_step_ns / 40);
                    rate_due := (next_ns + 999999) / 1000000;
                    INSERT INTO outbox_turns (subscription_id, tenant, priority, first_due, rate_next_ns, due_at)
                    SELECT cutter.subscription, line_tenant, level, head, next_ns,
                           CASE WHEN head IS NULL THEN rate_due
                                ELSE greatest(head, next_turn, least(coalesce(rate_due, 0), cutter.at_ms + 60000),
                                              cutter.at_ms + (taken = 0 OR passed_over IS NOT NULL)::integer) END
                    FROM (SELECT (SELECT due_at FROM outbox_jobs
                                  WHERE state || '' = 'ready' AND subscription_id = cutter.subscription
                                    AND tenant = line_tenant AND priority = level AND due_at >= line_from
                                  ORDER BY due_at LIMIT 1) AS head OFFSET 0) AS line
                    WHERE head IS NOT NULL OR rate_due > cutter.at_ms;
                END IF;
            END LOOP;
            EXIT WHEN for_suspects OR NOT has_progressed;
        END LOOP;
    END LOOP;
END
$$;
