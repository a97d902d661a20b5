"""The live page: a read-only web view of the latest job, served by an ordinary subscriber of the service."""
