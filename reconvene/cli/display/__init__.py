"""How the API's values read to a person. Each function gives lines, and prints nothing."""
