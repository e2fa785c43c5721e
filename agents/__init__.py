"""The Faust app, its table and checkpoints, HTTP and the command line."""
