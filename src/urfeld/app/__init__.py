"""Configuration, commands, figures and reports."""
