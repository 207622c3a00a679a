-- One row for each anchor that was created to its end. The blobs are the messages of anchor/record.rs.
CREATE TABLE workspaces (
    session_id TEXT PRIMARY KEY,
    -- What the anchor holds, and the adoption under way, if any.
    ledger BLOB NOT NULL,
    -- What never changes.
    setup BLOB NOT NULL
) STRICT;

CREATE TABLE checkpoints (
    session_id TEXT NOT NULL REFERENCES workspaces (session_id) ON DELETE CASCADE,
    id INTEGER NOT NULL,
    -- One side of a divergence, which retention leaves alone.
    pinned INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (session_id, id)
) STRICT;
