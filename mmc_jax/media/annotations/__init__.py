"""Reading the files that annotation tools save."""
