"""From images and text to stores."""
