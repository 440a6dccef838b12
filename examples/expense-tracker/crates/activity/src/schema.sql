CREATE TABLE IF NOT EXISTS activity (
    transaction_id BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    summary TEXT NOT NULL,
    PRIMARY KEY (transaction_id, revision)
);
