"""Tests of terms and of classes."""
