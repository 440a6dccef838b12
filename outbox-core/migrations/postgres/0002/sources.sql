
-- Where a received event came from, as a JSON object: its `place`, and its `producer` and `id` there.
ALTER TABLE outbox_events ADD COLUMN origin text;

-- What workers last reported of each source. Times are milliseconds since 1970.
CREATE TABLE outbox_sources (
    name       text NOT NULL,
    service    text NOT NULL,
    -- How many messages wait in the other system. NULL if it did not say.
    lag        bigint,
    -- When a worker last stored a message, or found none waiting.
    moved_at   bigint NOT NULL,
    -- By when a live worker reports again.
    expires_at bigint NOT NULL,
    PRIMARY KEY (name, service)
) WITH (fillfactor = 50);
