"""What runs inside a job: the work tree, supervision and the record of each attempt."""
