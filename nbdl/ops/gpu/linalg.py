"""Linear algebra on cuSOLVER."""
