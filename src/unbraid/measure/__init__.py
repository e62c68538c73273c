"""From rows to moments and effects with their sampling errors. Rows end here."""
