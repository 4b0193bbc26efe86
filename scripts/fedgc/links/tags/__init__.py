"""Links down to the tags: delays, gains and step responses, which need the record."""
