"""The worker: Faust's two agents, the order between them, and the checkpoints."""
