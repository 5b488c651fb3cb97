"""The recipe for the built-in models; see docs/builtin.md."""
