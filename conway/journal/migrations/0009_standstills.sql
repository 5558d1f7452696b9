-- A task that came by mail holds that mail, which is private data.
UPDATE tasks SET confidential = 1 WHERE root_id IN (SELECT id FROM tasks WHERE source = 'gmail');

-- A run goes on seeing the note that it started with, after it has written the next one.
ALTER TABLE job_memory ADD COLUMN earlier_note TEXT NOT NULL DEFAULT '';
ALTER TABLE job_memory ADD COLUMN noted_by INTEGER; -- the run that wrote `note`
ALTER TABLE job_memory ADD COLUMN is_note_risky INTEGER NOT NULL DEFAULT 0; -- it had private data and a stranger's text

ALTER TABLE health ADD COLUMN tell_at REAL;                    -- when the owner is to hear of the problem
ALTER TABLE health ADD COLUMN told INTEGER NOT NULL DEFAULT 0; -- they have, and so also hear when it is over
DELETE FROM health WHERE part = 'disk'; -- it is looked at whenever it is asked about

CREATE INDEX tasks_stalled ON tasks (state, needs) WHERE reason IS NOT NULL;
CREATE INDEX job_runs_by_slot ON job_runs (slot);


ALTER TABLE steps ADD COLUMN can_remember INTEGER NOT NULL DEFAULT 0; -- the owner may answer Always
UPDATE steps SET can_remember = 1 WHERE state = 'held' AND (tool = 'http' OR (tool = 'bash' AND NOT instr(asked, 'In the sandbox, in')));

ALTER TABLE steps ADD COLUMN ran TEXT NOT NULL DEFAULT ''; -- a named command's folder and text, as they were then

ALTER TABLE tickets ADD COLUMN seen_report_at REAL NOT NULL DEFAULT 0; -- the report that the owner's last comment followed
ALTER TABLE tickets ADD COLUMN commented_at REAL NOT NULL DEFAULT 0;   -- the last comment that was dealt with
UPDATE tickets SET commented_at = heard_at;
