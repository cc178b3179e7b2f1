"""Images, labels, groups and folds."""
