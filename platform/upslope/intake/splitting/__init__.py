"""The one splitter. It decides which rows are the same item, and deals the items out to splits.

`identity` finds the same items in one data set, `matching` finds them in two, and `dealing` assigns the splits.
"""
