"""What a run leaves behind: its folder, checkpoints, figures and trackers."""
