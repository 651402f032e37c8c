"""Moving elements, and finding them by position or by key."""
