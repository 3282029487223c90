"""Races between skadmm and its peers at equal accuracy. See README.md."""
