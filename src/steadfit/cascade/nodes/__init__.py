"""The learners of which layers are made, each behind the interface in `base`."""
