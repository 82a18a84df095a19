"""Classifying SAR chips."""
