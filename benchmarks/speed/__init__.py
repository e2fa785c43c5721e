"""What watching a plant costs. docs/performance.md gives the method and the figures."""
