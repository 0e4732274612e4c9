"""A module for each tab, which lays it out and connects it to a public function."""
