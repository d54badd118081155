"""pyarrow, which is an extra."""

from ...errors import Error

try:
    import pyarrow as pa
except ImportError:
    raise Error("a trace needs pyarrow: pip install 'backwalk[all]'") from None

__all__ = ["pa"]
