
-- What all the chunks that are cut for one request share. They come from those in `state`.
CREATE TYPE outbox_v2_cutter AS (
    subscription bigint, state text, at_ms bigint, worker bigint, generation bigint, call bigint,
    max_chunk integer, max_keyed_chunk integer);

-- Cuts the `candidates` to what is allowed, as `Cutter` does in the engine's `queue/claim.rs`. It returns
-- the chunks that now run, and the one with the rest. Candidates that were `offered` and are not taken
-- go back, for another worker, and are returned too. It may take `slack` more jobs, to save a cut.
CREATE FUNCTION outbox_v2_cut(
    cutter outbox_v2_cutter, candidates refcursor, allowed_jobs bigint, allowed_chunks bigint, slack bigint,
    offered boolean
) RETURNS SETOF outbox_jobs LANGUAGE plpgsql
AS $$
DECLARE
    waiting outbox_jobs;
    piece outbox_jobs;
    keyed boolean;
    chunk_length integer;
    take integer;
    start integer;
    stop integer;
    uncut bigint[];
BEGIN
    WHILE allowed_jobs > 0 AND allowed_chunks > 0 OR offered LOOP
        FETCH candidates INTO waiting;
        EXIT WHEN NOT FOUND;
        CONTINUE WHEN waiting.state <> cutter.state OR waiting.subscription_id <> cutter.subscription;
        IF allowed_jobs <= 0 OR allowed_chunks <= 0 OR waiting.due_at > cutter.at_ms THEN
            UPDATE outbox_jobs SET offered_at = NULL WHERE CURRENT OF candidates;
            RETURN NEXT waiting;
            CONTINUE;
        END IF;

        keyed := waiting.ordering_key IS NOT NULL;
        chunk_length := CASE WHEN keyed THEN cutter.max_keyed_chunk ELSE cutter.max_chunk END;
        -- Only one chunk of a key may run at a time.
        take := least(CASE WHEN waiting.size <= allowed_jobs + slack THEN waiting.size ELSE allowed_jobs END,
                      chunk_length * CASE WHEN keyed THEN 1 ELSE allowed_chunks END);
        allowed_jobs := allowed_jobs - take;
        allowed_chunks := allowed_chunks - greatest((take + chunk_length - 1) / chunk_length, 1);
        start := least(chunk_length, take);
        IF start = waiting.size THEN
            -- Those that are taken whole share one UPDATE, further down.
            uncut := array_append(uncut, waiting.id);
            waiting.state := 'running';
            RETURN NEXT waiting;
            CONTINUE;
        END IF;
        UPDATE outbox_jobs SET state = 'running', owner = cutter.worker, generation = cutter.generation,
                               call = cutter.call, offered_at = NULL, events = waiting.events[1 : start]
        WHERE CURRENT OF candidates RETURNING * INTO piece;
        RETURN NEXT piece;

        WHILE start < waiting.size LOOP
            IF start < take THEN
                stop := least(start + chunk_length, take);
            ELSE
                stop := waiting.size;
                piece.state := CASE WHEN keyed THEN 'blocked' ELSE cutter.state END;
                piece.owner := NULL;
                piece.generation := NULL;
                piece.call := NULL;
            END IF;
            INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at, crashes, replay,
                                     relayed_at, ordering_key, tenant, priority, state, owner, generation, call)
            VALUES (waiting.id + start, waiting.subscription_id, waiting.events[start + 1 : stop],
                    waiting.first_event, waiting.last_event, waiting.due_at, waiting.crashes, waiting.replay,
                    waiting.relayed_at, waiting.ordering_key, waiting.tenant, waiting.priority,
                    piece.state, piece.owner, piece.generation, piece.call)
            RETURNING * INTO piece;
            RETURN NEXT piece;
            start := stop;
        END LOOP;
    END LOOP;
    CLOSE candidates;
    IF uncut IS NOT NULL THEN
        UPDATE outbox_jobs SET state = 'running', owner = cutter.worker, generation = cutter.generation,
                               call = cutter.call, offered_at = NULL
        WHERE id = ANY (uncut);
    END IF;
END
$$;
