"""Options and printing, one file per command."""
