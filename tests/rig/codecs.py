"""The engine's codecs as a library of their own, which builds without QEMU."""

import ctypes
import subprocess
from ctypes import POINTER, Structure, c_bool, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p

from .command import ROOT


class Array(Structure):
    """GLib's GArray and GByteArray."""

    _fields_ = (("data", c_void_p), ("len", c_uint32))


class Event(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("time", "rip", "address", "value")),
        ("data", c_void_p),
        *((name, c_uint32) for name in ("size", "landmark", "kind")),
        ("own_step", c_bool),
        ("cpu", ctypes.c_uint8),
    )


class Summary(Structure):
    _fields_ = (("outside_words", c_uint64 * 8), ("pages", POINTER(Array)))


_ARRAY = POINTER(Array)
# The result, and then the arguments.
_SIGNATURES = {
    "g_array_new": (_ARRAY, c_bool, c_bool, c_uint32),
    "g_array_append_vals": (_ARRAY, _ARRAY, c_char_p, c_uint32),
    "g_bytes_get_data": (c_void_p, c_void_p, POINTER(c_size_t)),
    "bw_event_encode": (None, c_void_p, POINTER(Event), _ARRAY),
    "bw_event_decode": (c_bool, c_void_p, POINTER(c_void_p), c_void_p, POINTER(Event)),
    "bw_landmark": (c_uint32, c_char_p, c_uint64),
    "bw_landmark_culprit": (c_char_p, c_uint32, c_uint32),
    "bw_pack": (c_void_p, c_char_p, c_size_t),
    "bw_unpack": (c_bool, c_char_p, c_size_t, c_size_t, _ARRAY),
    "bw_content_pack": (c_void_p, c_char_p, c_bool),
    "bw_content_apply": (c_bool, c_char_p, c_size_t, c_char_p),
    "bw_list_pack": (c_void_p, _ARRAY),
    "bw_list_unpack": (_ARRAY, c_char_p, c_size_t, c_size_t),
    "bw_version_link": (c_uint32, c_uint64, c_uint64),
    "bw_version_seal": (c_uint32, c_uint64, c_uint64, c_uint64, c_uint32),
    "bw_summary_encode": (c_void_p, Summary),
    "bw_summary_decode": (c_bool, _ARRAY, POINTER(Summary)),
    "bw_summary_has": (c_bool, POINTER(Summary), c_uint32, c_uint64, c_uint64),
    "bw_track_page": (None, c_void_p, c_char_p),
    "bw_mark_add_page": (None, _ARRAY, c_uint64, c_void_p),
}


class Codecs(ctypes.CDLL):
    """Undefined behaviour in it ends the process."""

    def __init__(self, folder):
        packages = ["pkg-config", "--cflags", "--libs", "glib-2.0", "libzstd", "libxxhash", "zlib"]
        flags = ["-shared", "-fPIC", "-O1", "-fsanitize=undefined", "-fno-sanitize-recover"]
        flags += subprocess.check_output(packages, text=True).split()
        sources, library = (ROOT / "replay/engine/format").glob("*.c"), folder / "codecs.so"
        subprocess.run(["cc", f"-I{ROOT / 'replay'}", *sources, *flags, "-o", library], check=True)
        super().__init__(library)
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self, name)
            function.restype, function.argtypes = result, arguments

    def array(self, content=b"", each=1):
        array = self.g_array_new(False, False, each)
        return self.g_array_append_vals(array, content, len(content) // each)

    def bytes_of(self, shared):
        """The content of a GBytes."""
        size = c_size_t()
        return ctypes.string_at(self.g_bytes_get_data(shared, size), size.value)


def content_of(array, each=1):
    return ctypes.string_at(array.contents.data, array.contents.len * each)
