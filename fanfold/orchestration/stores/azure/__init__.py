"""The store on Azure Storage: one table, and one container for what is too large for a row."""
