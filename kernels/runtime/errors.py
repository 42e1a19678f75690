"""What a kernel call can raise."""

from rankpin.common.errors import RankpinError


class BadArgument(RankpinError, ValueError):
    """A shape, layout or device that the call cannot take."""


class BadType(RankpinError, TypeError):
    """An object or element type that the call cannot take."""


class NoKernel(RankpinError):
    """rankpin has no kernel for this problem on this GPU."""


class DeviceFault(RankpinError):
    """The driver or a vendor's library reported a failure."""


class WrongResult(RankpinError):
    """A kernel's result differs from the reference by more than rounding explains."""
