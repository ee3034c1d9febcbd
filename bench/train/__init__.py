"""Trains a small target and its drafters on Python's standard library, with no network."""
