"""Launch rules: how each op becomes kernel launches."""
