"""The route that eliminates a large factor level by level, in time linear in its levels."""
