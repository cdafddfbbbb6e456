"""The words for findings about the follow-up of a table of times to an event."""
