"""Measures what oldtrace costs, beside BCC, bpftrace and an empty probe."""
