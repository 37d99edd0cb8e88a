"""The steps that fit a batch of groups, each by itself. A single fit is a batch of one."""
