"""The engine: ordered inputs go in and events come out. It does no I/O and has no clock."""
