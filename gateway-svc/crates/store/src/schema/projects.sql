-- The environment of the command that made the session.
ALTER TABLE sessions ADD COLUMN caller TEXT NOT NULL DEFAULT '{}';

-- What the user has granted each project, and where its toolchains were last.
CREATE TABLE projects (
    root TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;
