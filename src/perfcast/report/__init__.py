"""Terminal, JSON, HTML and notebook views of results."""
