"""Sources of intrinsic reward: counts, curiosity, and a learned reward network."""
