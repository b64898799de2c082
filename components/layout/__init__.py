"""Page frames and controls that have callbacks."""
