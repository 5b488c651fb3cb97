"""Names, configs, the manifest and downloads: from what a user gives to a loaded model."""
