"""The server's part: from the sites' evidence to alarms and events."""
