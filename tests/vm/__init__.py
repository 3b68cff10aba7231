"""Runs the live tests, or one command, on another kernel in QEMU."""
