"""The passes that every target shares, one to a file, and the hosting of users' own passes."""
