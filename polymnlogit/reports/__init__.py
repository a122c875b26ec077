"""Labelled tables as text, HTML, LaTeX and plots. No statistics are computed here."""
