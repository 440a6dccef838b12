CREATE TABLE IF NOT EXISTS notifications (
    id $SERIAL_KEY,
    event_id TEXT NOT NULL UNIQUE,
    message TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS emails (
    id $SERIAL_KEY,
    job_id TEXT NOT NULL UNIQUE,
    subject TEXT NOT NULL,
    sent BOOLEAN NOT NULL,
    attempts BIGINT NOT NULL,
    last_error TEXT
);
