"""What all the families share."""
