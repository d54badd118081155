"""Where QEMU's source comes from, and what happens when it is not the version that is tested."""

import hashlib
import json
import lzma
import os
import sys
from pathlib import Path

import pytest

from backwalk.host.installed import PACKAGE
from backwalk.host.mirror import debian_mirror
from builder import BuildError, cache_folder, kept, qemu, source
from rig.checkout import copy_of_checkout, run
from rig.kept import unpacked
from rig.log_format import alter

LATER = "qemu_10.0.99+ds.orig.tar.xz"


def use_sources(lines, folder, monkeypatch):
    (folder / "sources.list").write_text("".join(f"deb {line} main\n" for line in lines))
    settings = f'Dir::Etc::sourcelist "{folder}/sources.list"; Dir::Etc::sourceparts "-";'
    (folder / "apt.conf").write_text(settings)
    monkeypatch.setenv("APT_CONFIG", str(folder / "apt.conf"))


@pytest.fixture
def browser(tmp_path):
    """A repository that is not Debian's, although it has suites with Debian's names."""
    for suite in ("stable", "trixie"):
        (folder := tmp_path / "browser/dists" / suite).mkdir(parents=True)
        (folder / "Release").write_text(f"Origin: Debian\nSuite: {suite}\nComponents: main\n")
    return f"file:{tmp_path}/browser"


@pytest.mark.parametrize(("theirs", "ours"), [("stable", "stable"), ("trixie", "bookworm")])
def test_another_repository_is_not_taken_for_debians(browser, tmp_path, monkeypatch, theirs, ours):
    mirror = debian_mirror("trixie")
    use_sources([f"{browser} {theirs}", f"{mirror} {ours}"], tmp_path, monkeypatch)
    assert mirror
    assert debian_mirror("trixie") == mirror


@pytest.mark.long
def test_the_source_arrives_beside_a_browsers_repository(browser, tmp_path, monkeypatch):
    use_sources([f"{browser} stable", f"{debian_mirror('trixie')} stable"], tmp_path, monkeypatch)
    monkeypatch.setenv("BACKWALK_CACHE", str(tmp_path))
    monkeypatch.setattr(source, "RELEASE_URL", (tmp_path / "nothing").as_uri())
    assert source.qemu_tarball().name.startswith("qemu_10.0.")


@pytest.fixture
def release(browser, tmp_path, monkeypatch):
    """A host with no mirror of Debian and an empty keyring, and a stand-in for QEMU's site."""
    use_sources([f"{browser} stable"], tmp_path, monkeypatch)
    (tarball := tmp_path / Path(source.RELEASE_URL).name).write_bytes(b"the release")
    monkeypatch.setattr(source, "RELEASE_URL", tarball.as_uri())
    monkeypatch.setattr(source, "RELEASE_SHA256", hashlib.sha256(b"the release").hexdigest())
    monkeypatch.setenv("BACKWALK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GNUPGHOME", str(tmp_path / "keys"))
    monkeypatch.delenv(source.LOCAL_COPY, raising=False)
    return tarball


def test_off_debian_the_release_needs_no_key(release, monkeypatch):
    assert source.qemu_tarball().read_bytes() == b"the release"
    monkeypatch.setenv(source.LOCAL_COPY, str(release))
    assert source.qemu_tarball() == release


def test_a_changed_release_is_refused_and_not_kept(release, monkeypatch):
    release.write_bytes(b"something else")
    with pytest.raises(BuildError, match="does not have the expected SHA-256"):
        source.qemu_tarball()
    assert not list((cache_folder() / "downloads").iterdir())
    monkeypatch.setenv(source.LOCAL_COPY, str(release))
    with pytest.raises(BuildError, match=r"has no qemu-\S+\.sig"):
        source.qemu_tarball()


def test_the_tested_version_is_preferred_in_the_cache(release):
    pinned = source.qemu_tarball()
    for name in (LATER, "qemu_10.0.2+ds.orig.tar.xz"):
        pinned.with_name(name).touch()
    assert source.qemu_tarball() == pinned


def test_a_later_qemu_is_announced_and_must_pass_the_kept_recordings(tmp_path):
    """The compiled tree stands in for that of the later version."""
    (cache := tmp_path / "cache" / "downloads").mkdir(parents=True)
    (cache / LATER).touch()
    tree = cache_folder() / qemu.tree_name("engine", source.qemu_tarball())
    cache.with_name(qemu.tree_name("engine", cache / LATER)).symlink_to(tree)
    cache.with_name("build.lock").symlink_to(tree.with_name("build.lock"))
    later = os.environ | {"BACKWALK_CACHE": str(cache.parent), source.LOCAL_COPY: ""}
    checkout = copy_of_checkout(tmp_path / "source")

    done = run(sys.executable, "-m", "builder.prepare", cwd=checkout / "replay", env=later)
    assert done.returncode == 0
    assert f"tested with QEMU {source.VERSION}, but this build uses {LATER}" in done.stderr

    answers = checkout / "tests/recordings/format-1-tcg.json"
    expected = json.loads(answers.read_text())
    expected["digests"]["7"] = expected["digests"]["8"]
    answers.write_text(json.dumps(expected))
    done = run(sys.executable, "setup.py", "build", cwd=checkout, env=later)
    assert done.returncode
    assert (
        "do not replay on this engine:\n"
        "format-1-tcg.db: the machine's state at time 7 is not the kept one\n"
        f"This build used {LATER}, which Backwalk is not tested with. To build from QEMU"
    ) in done.stderr


def test_a_kept_recording_that_diverges_fails_the_check(tmp_path):
    alter(path := unpacked("tcg", tmp_path), "mmu", -1, lambda event: setattr(event, "value", 0))
    (tmp_path / "format-2-tcg.db.xz").write_bytes(lzma.compress(path.read_bytes()))
    (tmp_path / "format-2-tcg.json").write_text("{}")
    with pytest.raises(BuildError, match=r"format-2-tcg\.db: the replay diverged at time \d+"):
        kept.check_package(PACKAGE, tmp_path)
