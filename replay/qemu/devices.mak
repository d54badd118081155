# The pc and q35 boards, with their default devices.
CONFIG_I440FX=y
CONFIG_Q35=y
CONFIG_HPET=y
CONFIG_VGA_PCI=y
CONFIG_FDC_ISA=y
CONFIG_PARALLEL=y
CONFIG_PCIE_PORT=y
# Disks, beside the boards' IDE and AHCI.
CONFIG_VIRTIO_PCI=y
CONFIG_VIRTIO_BLK=y
CONFIG_NVME_PCI=y
# Network cards. q35 has an e1000e by default.
CONFIG_E1000_PCI=y
CONFIG_E1000E_PCI_EXPRESS=y
CONFIG_VIRTIO_NET=y
# Randomness, and a shared folder.
CONFIG_VIRTIO_RNG=y
CONFIG_VIRTIO_9P=y
# isa-debug-exit and isa-debugcon, pvpanic, and the teaching device with its DMA engine.
CONFIG_ISA_DEBUG=y
CONFIG_PVPANIC_ISA=y
CONFIG_EDU=y
