"""Pure functions on arrays: returns, policies, dynamic programming and statistics."""
