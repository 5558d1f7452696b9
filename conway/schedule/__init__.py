"""Jobs and the heartbeat: what is due when, and what each remembers."""
