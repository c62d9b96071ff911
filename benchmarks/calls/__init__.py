"""Every public function and command, cold and warm, on a small and a large input."""
