"""A module for each tab, whose `build(studio, tab)` lays it out and connects it to a public function."""
