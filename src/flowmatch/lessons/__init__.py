"""Berkeley CS180's project "Fun with Flow Models", rebuilt from the public functions."""
