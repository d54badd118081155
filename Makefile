# Each target does all of its own set-up. Downloads and QEMU's objects go to ~/.cache/backwalk.

# Debian's own Python comes first, since python3-venv belongs to it.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
BIN := $(CURDIR)/.venv/bin

BUILD_PACKAGES := python3-venv build-essential ninja-build pkg-config flex bison libglib2.0-dev \
	zlib1g-dev libzstd-dev libsqlite3-dev libxxhash-dev libpixman-1-dev libslirp-dev libseccomp-dev \
	libfdt-dev libncurses-dev libpng-dev libsdl2-dev libsodium-dev seabios qemu-system-data ipxe-qemu \
	ca-certificates gdb
# The other programs that the manual has you run.
MANUAL_PACKAGES := lldb sqlite3 crash gcc-12 ovmf
TEST_PACKAGES := git cpio sqlite3 shellcheck fakeroot xz-utils chromium chromium-driver \
	crash xvfb xdotool
GUEST_PACKAGES := qemu-utils grub-common grub-pc-bin xorriso ovmf gnu-efi
C_FILES = $(shell find replay bench examples tests -name '*.[ch]')
SHELL_FILES = .ci/run $(shell find replay bench examples pyext tests -name '*.sh')

.PHONY: demo install wheel tools linux test test-long test-hardware kept-recording fuzz lint format \
	python-reference bench bench-long soak bench-kvm clean

demo: install
	@$(BIN)/backwalk demo

install:
	@sh replay/builder/system-packages.sh $(BUILD_PACKAGES)
	@sh replay/builder/system-packages.sh $(MANUAL_PACKAGES) || echo "Going on without them." >&2
	@cd replay && $(PYTHON) -B -m builder.prepare
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Building Backwalk. The first time, this compiles QEMU and takes a few minutes." >&2
	@$(BIN)/pip install --quiet '.[all]'

# One wheel for other machines, in dist/.
wheel: install
	@$(BIN)/pip install --quiet 'patchelf>=0.18' 'wheel>=0.42'
	@rm -rf build/wheel
	@$(BIN)/pip wheel --quiet --no-deps --wheel-dir build/wheel .
	@cd replay && $(BIN)/python -m builder.wheel ../build/wheel/*.whl '$(CURDIR)/dist'

tools: install
	@sh replay/builder/system-packages.sh $(TEST_PACKAGES) $(GUEST_PACKAGES)
	@$(BIN)/pip install --quiet -r requirements-dev.txt

# Debian's kernel, its symbols and an initrd, in build/linux.
linux: install
	@sh replay/builder/system-packages.sh cpio
	@mkdir -p build
	folder=$$($(BIN)/python examples/linux/linux_guest.py) && ln -sfn "$$folder" build/linux

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

test-long: tools
	@sh replay/builder/system-packages.sh debootstrap fakechroot e2fsprogs \
		libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients busybox-static kmod file \
		clang lld gcc-mingw-w64-x86-64-win32 grub-efi-amd64-bin
	$(BIN)/pytest -n 2 -m long

fuzz: tools
	$(BIN)/pytest -n 2 -m long tests/gdbstub/test_wire_fuzz.py tests/engine/test_decoders.py

# The KVM tests, on this host's own KVM. Install the module first: recorder-kmod/README.md.
test-hardware: tools
	BACKWALK_TEST_ON_HARDWARE=1 $(BIN)/pytest -m '' tests/kmod/test_kmod.py tests/recorder/kvm

# Only until the format is released.
kept-recording: tools
	PYTHONPATH=tests:replay $(BIN)/python -m rig.kept

# Writes docs/python-reference.md from the docstrings.
python-reference: tools
	PYTHONPATH=tests:replay $(BIN)/python -m rig.reference

lint: tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	rm -rf build/typed && mkdir -p build/typed
	cp -r pyext build/typed/backwalk && cp -r gdbstub build/typed/backwalk/
	MYPYPATH=build/typed:replay:examples/linux:tests $(BIN)/mypy \
		build/typed/backwalk replay/builder setup.py examples/linux examples/working-set bench
	PYTHONPATH=build/typed $(BIN)/lint-imports --no-cache
	shellcheck $(SHELL_FILES)
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	cd replay && $(BIN)/python -m builder.layers
	cd replay && $(BIN)/python -m builder.strict

format: tools
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(C_FILES)

bench: linux
	@sh replay/builder/system-packages.sh qemu-utils chromium chromium-driver
	@$(BIN)/pip install --quiet selenium
	$(BIN)/python bench/workloads.py
	$(BIN)/python bench/against_qemu.py
	$(BIN)/python bench/cpus.py
	$(BIN)/python bench/scaling.py
	$(BIN)/python bench/indexing.py
	$(BIN)/python bench/pauses.py
	$(BIN)/python bench/write_sets.py
	$(BIN)/python bench/forensics.py
	$(BIN)/python bench/debugging.py
	$(BIN)/python bench/functions.py
	$(BIN)/python bench/dataflow.py
	$(BIN)/python bench/hunting.py
	$(BIN)/python bench/tracing.py
	$(BIN)/python bench/cluster.py
	$(BIN)/python bench/live.py
	$(BIN)/python bench/flight.py
	$(BIN)/python bench/disks.py
	$(BIN)/python bench/encrypting.py

# Ten minutes beside a follower, thirty under a flight recorder, and an hour of hunting.
bench-long: linux
	$(BIN)/python bench/live.py --rounds 0 --half-seconds 600
	$(BIN)/python bench/flight.py --keep 30s --seconds 1800 --load tenth
	$(BIN)/python bench/hunting.py --rounds 0 --seconds 3600

soak: linux
	$(BIN)/python bench/soak.py

bench-kvm: linux
	$(BIN)/python bench/under_kvm.py
	$(BIN)/python bench/pauses.py --kvm --rounds 1
	$(BIN)/python bench/kvm_seeks.py

clean:
	rm -rf .venv build dist *.egg-info
