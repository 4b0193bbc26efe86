"""What the server does with the sites' messages."""
