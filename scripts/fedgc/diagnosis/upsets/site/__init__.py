"""A site's part: from its own tags to a score for each row."""
