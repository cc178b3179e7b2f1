"""Errors, parameter checks, threads, memory, progress and atomic writes."""
