"""Reading the items of a user's Dataset."""
