"""What a cascade minimises: each loss with its link, its blend and its intervals."""
