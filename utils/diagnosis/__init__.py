"""Tiny tasks with known answers, and the verdict on an algorithm."""
