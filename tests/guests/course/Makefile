# A kernel's Makefile as an operating systems course hands it out. It knows nothing of Backwalk.

CFLAGS := -m32 -O1 -ggdb -ffreestanding -fno-pie -fno-omit-frame-pointer -fno-stack-protector \
	-fcf-protection=none -mgeneral-regs-only -Wall
LDFLAGS := -m elf_i386 -N --no-warn-rwx-segments -z noexecstack

QEMU ?= $(firstword $(shell which qemu-system-i386 qemu-system-x86_64))
GDBPORT ?= $(shell expr `id -u` % 5000 + 25000)
CPUS ?= 2
# Old versions of QEMU have another option for the debugger's port.
QEMUGDB = $(if $(shell $(QEMU) -help | grep '^-gdb'),-gdb tcp::$(GDBPORT),-s -p $(GDBPORT))
QEMUOPTS = -drive file=os.img,index=0,media=disk,format=raw -smp $(CPUS) -m 64 -no-reboot \
	-serial mon:stdio $(QEMUEXTRA)

os.img: boot kernel
	objcopy -O binary -j .text boot $@
	objcopy -O binary kernel kernel.bin
	cat kernel.bin >> $@
	truncate -s 1M $@

boot: boot.o
	$(LD) $(LDFLAGS) -Ttext 0x7c00 -e start -o $@ $^

kernel: entry.o kernel.o
	$(LD) $(LDFLAGS) -Ttext 0x10000 -e entry -o $@ $^

%.o: %.S
	$(CC) $(CFLAGS) -c -o $@ $<

.gdbinit: gdbinit.in
	sed 's/PORT/$(GDBPORT)/' $< > $@

qemu: os.img
	$(QEMU) $(QEMUOPTS)

qemu-gdb: os.img .gdbinit
	@echo "Start gdb in another terminal." >&2
	$(QEMU) $(QEMUOPTS) -S $(QEMUGDB)
