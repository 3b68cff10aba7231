"""Compares oldtrace's allocations with what the Go workload says that its sites did."""

import math

import pytest

ALLOC = ("alloc", "--format", "json")
OBJECTS, BYTES = 0, 1


def totals(records, frame):
    inside = [record for record in records if frame in record["stack"]]
    return [sum(record[field] for record in inside) for field in ("objects", "bytes")]


def error_of(records, frame, field="bytes_error"):
    """Independent errors add up by their squares."""
    return math.hypot(*(record[field] for record in records if frame in record["stack"]))


def sites(truth):
    return {f"main.{name}": both for name, both in truth.items() if name.startswith("site")}


def assert_near(records, truth, field, tolerance=0.1):
    ratios = {name: totals(records, name)[field] / n[field] for name, n in sites(truth).items()}
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=tolerance)
