"""The errors that perfcast raises on purpose."""


class PerfcastError(Exception):
    """A fault that the user can mend. The message names the input, the fault and the next step."""


class InputError(PerfcastError):
    """A file, an option or an argument cannot be used."""


class NoDeviceError(PerfcastError):
    """No device was named, and this machine has not been calibrated."""


def reason(error: OSError) -> str:
    """Return the system's words for `error`, without its number or path."""
    return (error.strerror or str(error)).lower()
