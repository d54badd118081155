"""The symbols of UEFI's programs and drivers, at the places where the firmware loaded them."""
