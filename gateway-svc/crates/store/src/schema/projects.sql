-- The environment of the command that made the session.
ALTER TABLE sessions ADD COLUMN caller TEXT NOT NULL DEFAULT '{}';
