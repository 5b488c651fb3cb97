"""One TOML file per named model."""
