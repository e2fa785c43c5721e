"""The whole pipeline in one command, on an embedded broker and a simulated plant."""
