"""Stage 1: files, URLs and frames become tables whose columns have roles."""
