"""Classify files of any size in bounded memory, with context from the files beside them.

A file is read three times. The first pass makes its `Outline`, from which its neighbours are
found. The second sorts its points and theirs into bins on disk, which are classified a region at
a time. The third pairs each chunk with its results.
"""
