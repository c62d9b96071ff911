"""One file for each way of laying out labelled images. Each `open_folder` gives None for a folder not of its kind."""
