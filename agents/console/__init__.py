"""The operators' web console. It knows only what the topics say, never a worker."""
