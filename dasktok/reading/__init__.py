"""Looking into finished datasets."""
