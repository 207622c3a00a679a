CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    -- The whole record, as JSON.
    record TEXT NOT NULL,
    -- What set-up changed in the files that travel, after a hash of it.
    changes BLOB NOT NULL
) STRICT;
