"""From components to clusters for people: merged, tested, numbered and described."""
