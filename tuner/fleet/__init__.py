"""Tuning on several devices at once: those of this host, or those of a Dask cluster. Only `cluster` needs Dask."""
