
-- The last few failed attempts of a job, as a JSON array of [attempt, time, error], oldest first. It is kept
-- for as long as the event, and so outlives a job that succeeds in the end.
CREATE TABLE outbox_failures (
    event_id        bigint NOT NULL,
    subscription_id bigint NOT NULL,
    failures        jsonb NOT NULL,
    PRIMARY KEY (event_id, subscription_id)
);

-- What all workers did for each handler in each minute of the last day.
CREATE TABLE outbox_handler_activity (
    minute          bigint NOT NULL,
    subscription_id bigint NOT NULL,
    done            bigint NOT NULL,
    failed          bigint NOT NULL,
    -- The calls that ended, and their time in all.
    calls           bigint NOT NULL,
    run_us          bigint NOT NULL,
    -- The jobs that were claimed, and how long they had been due: in all, and at most.
    claimed         bigint NOT NULL,
    wait_ms         bigint NOT NULL,
    max_wait_ms     bigint NOT NULL,
    PRIMARY KEY (minute, subscription_id)
) WITH (fillfactor = 70);
