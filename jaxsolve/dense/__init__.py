"""Dense linear algebra, in a folder for each family."""
