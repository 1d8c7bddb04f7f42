"""What several formats need: file reading, cell types, batches, arrays and episodes."""
