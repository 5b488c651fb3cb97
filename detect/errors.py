"""Errors whose message is written for the user."""


class DetectError(Exception):
    """Base of every error that detect raises on purpose."""


class ModelError(DetectError):
    """A model, or a setting for it, cannot be used."""

    def __init__(self, message: str, location: str | None = None) -> None:
        super().__init__(message)
        self.location = location
        """The layer or line at fault, once the message says so. A reader supplies it where it is missing."""


class UnknownHeadError(ModelError):
    """A network can run, but nothing says how its outputs become boxes."""


class DeviceError(DetectError):
    """OpenCL is missing, or the device cannot do the work."""


class DeviceMemoryError(DeviceError):
    """The work does not fit in the device's memory."""


class InputError(DetectError, ValueError):
    """A photo, video, array or argument cannot be used."""
