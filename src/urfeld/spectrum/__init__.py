"""The one-loop power spectrum, its emulator, and its fit to data."""
