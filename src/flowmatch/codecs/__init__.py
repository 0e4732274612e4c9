"""Between the pictures that users give and get, and the state that a flow moves."""
