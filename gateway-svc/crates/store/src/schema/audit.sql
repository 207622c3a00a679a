-- An empty id means none. Rows outlive their session and their box, until retention removes them.
CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    environment_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    outcome TEXT NOT NULL,
    bytes_out INTEGER NOT NULL,
    bytes_in INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    cost_micros INTEGER NOT NULL
) STRICT;
CREATE INDEX audit_by_environment ON audit (environment_id);
CREATE INDEX audit_by_session ON audit (session_id);

-- Sums by the hour, so that totals neither scan the rows nor depend on their retention.
-- `owner` is a box's id, a session's id, or empty for the whole Gateway.
CREATE TABLE audit_hours (
    owner TEXT NOT NULL,
    hour INTEGER NOT NULL,
    kind TEXT NOT NULL,
    count INTEGER NOT NULL,
    bytes_out INTEGER NOT NULL,
    bytes_in INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    cost_micros INTEGER NOT NULL,
    PRIMARY KEY (owner, hour, kind)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER audit_sums AFTER INSERT ON audit BEGIN
    INSERT INTO audit_hours
    SELECT owner, NEW.at - NEW.at % 3600000, NEW.kind, 1, NEW.bytes_out, NEW.bytes_in, NEW.input_tokens,
        NEW.output_tokens, NEW.cache_read_tokens, NEW.cache_write_tokens, NEW.cost_micros
    FROM (
        SELECT '' AS owner
        UNION ALL SELECT NEW.environment_id WHERE NEW.environment_id != ''
        UNION ALL SELECT NEW.session_id WHERE NEW.session_id != ''
    ) WHERE true
    ON CONFLICT DO UPDATE SET
        count = count + 1,
        bytes_out = bytes_out + excluded.bytes_out,
        bytes_in = bytes_in + excluded.bytes_in,
        input_tokens = input_tokens + excluded.input_tokens,
        output_tokens = output_tokens + excluded.output_tokens,
        cache_read_tokens = cache_read_tokens + excluded.cache_read_tokens,
        cache_write_tokens = cache_write_tokens + excluded.cache_write_tokens,
        cost_micros = cost_micros + excluded.cost_micros;
END;
