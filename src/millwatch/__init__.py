"""Millwatch: which machine is going wrong, which sensors show it, and since when."""
