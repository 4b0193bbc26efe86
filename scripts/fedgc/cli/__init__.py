"""The fedgc command."""
