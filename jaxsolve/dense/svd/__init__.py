"""Least squares at any rank."""
