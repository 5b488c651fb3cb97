"""Photos and video frames in."""
