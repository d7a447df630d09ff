"""The graders' queue as a `table` and as a `page`, which holds each eye's `pictures`."""
