"""What every model shares: findings, summaries, columns, passes over rows and the archive."""
