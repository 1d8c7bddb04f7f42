"""A folder of Parquet parts and a manifest, which logs are added to whole or not at all."""
