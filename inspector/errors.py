"""The base of the errors that concern the running service."""

from inspector_models.errors import CodedError


class ServiceError(CodedError, RuntimeError):
    """The service cannot start, cannot continue or cannot be reached."""
