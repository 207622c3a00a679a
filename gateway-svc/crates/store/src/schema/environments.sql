CREATE TABLE environments (
    id TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    ended INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    -- The whole record, as JSON. The columns above repeat what queries need.
    record TEXT NOT NULL
) STRICT;
CREATE INDEX environments_by_age ON environments (ended, created_at);
