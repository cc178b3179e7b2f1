"""The linear SVM that trains on any network's features without storing them."""
