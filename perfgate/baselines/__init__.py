"""The approved state on disk: approvals and recordings. Does no statistics."""
