"""The ways in which labelled images are laid out."""
