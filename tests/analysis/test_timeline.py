"""`backwalk timeline`, and its page in Chromium."""

import re

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

import backwalk
from backwalk.analysis.paging.working_set import Touch
from backwalk.analysis.timeline import data
from backwalk.linux.absent import AbsentEntries
from rig.browser import chromium
from rig.command import backwalk as command
from rig.command import output_of, wait_until
from rig.kernels import recorded

PAGE, OTHER, UNUSED = 0x40000000, 0x40001000, 0x50000000
MARKUP = "</script><img src=x onerror=alert(1)>"
COLOURS = {"set": "c9d3df", "cpu": "0b62c4", "mmu": "d96a00", "dma": "a021a8", "paper": "000000"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return recorded("ageing", 4, tmp_path_factory.mktemp("timeline"), "-vga", "none")


@pytest.fixture(scope="module")
def recording(run):
    with backwalk.open(run.path) as opened:
        yield opened


@pytest.fixture(scope="module")
def html(run):
    path = run.path.with_suffix(".html")
    pages = map(hex, (PAGE, OTHER + 8, UNUSED))
    assert output_of("timeline", run.path, *pages, "--symbols", run.kernel, "-o", path) == ""
    return path


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


class Page:
    def __init__(self, driver):
        self.driver = driver

    def value(self, expression):
        """Once the next frame is drawn."""
        script = f"requestAnimationFrame(() => arguments[0]({expression}))"
        return self.driver.execute_async_script(script)

    def element(self, name):
        return self.driver.find_element("id", name)

    def press(self, keys):
        ActionChains(self.driver).send_keys(keys).perform()

    def show(self, start, end):
        self.value(f"(view.show({start}, {end}), viewMoved())")

    def written(self):
        """The words on the canvases."""
        noting = "chart.text = (...a) => (words.push(a[1]), Chart.prototype.text.apply(chart, a))"
        return self.value(f"(() => {{ const words = []; {noting}; draw(); return words; }})()")

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def spot(self, page, lane, time):
        """On the lanes' canvas."""
        row = f"chart.rows.find((r) => r.track.title == '{page:#x}' && r.lane?.name == '{lane}')"
        return self.value(f"[Math.floor(view.x({time})), {row}.top + 8 - lanesPane.scrollTop]")

    def colour(self, *where):
        x, y = self.spot(*where)
        pixel = self.value(
            f"[...element('lanes').getContext('2d').getImageData({x}, {y}, 1, 1).data]"
        )
        return next(name for name, code in COLOURS.items() if bytes(pixel[:3]).hex() == code)

    def pointing_at(self, *where):
        (x, y), box = self.spot(*where), self.element("lanes").rect
        offset = int(x - box["width"] // 2), int(y - box["height"] // 2)
        return ActionChains(self.driver, 0).move_to_element_with_offset(
            self.element("lanes"), *offset
        )

    def pasted(self):
        """The browser fills the clipboard in its own time, and the page says when it has."""
        wait_until(lambda: self.element("copied").text)
        assert self.element("copied").text == "copied"
        box = self.value("document.body.appendChild(document.createElement('textarea'))")
        box.send_keys(Keys.CONTROL, "v")
        return box.get_attribute("value")


@pytest.fixture
def page(browser, html):
    browser.get(html.as_uri())
    yield Page(browser)
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []


def test_the_page_needs_no_other_file(page, html):
    assert page.value("performance.getEntriesByType('resource')") == []
    assert page.value("chart.rows.filter((row) => !row.lane).map((row) => row.track.title)") == [
        hex(vaddr) for vaddr in (PAGE, OTHER, UNUSED)
    ]
    assert not re.search(r"https?://", html.read_text())


def test_a_lane_shows_its_bit_and_who_changed_it(page, recording):
    cleared, set_again, next_clear = recording.pte_history(PAGE)[5000:5003]
    assert (cleared.cleared, set_again.set) == ({"A"}, {"A"})
    page.show(cleared.time - 5, next_clear.time + 5)
    times = [
        cleared.time - 0.5,
        cleared.time,
        cleared.time + 0.5,
        set_again.time,
        set_again.time + 0.5,
    ]
    seen = [page.colour(PAGE, "A", time) for time in times]
    assert seen == ["set", "cpu", "paper", "mmu", "set"]
    assert [page.colour(PAGE, lane, times[2]) for lane in ("P", "D")] == ["set", "paper"]
    page.press("f")
    assert page.colour(OTHER, "frame", recording.pte_history(OTHER)[-1].time) == "dma"


def test_a_click_copies_the_seek_to_that_change(page, recording):
    dirtied = recording.when_set(OTHER, "D", before=recording.when_set(OTHER, "PCD").time)
    page.show(dirtied.time - 500, dirtied.time + 500)
    page.pointing_at(OTHER, "D", dirtied.time).move_by_offset(3, 0).perform()
    assert f"time {dirtied.time}: +A +D by mmu\nnow accessed and dirty" in page.element("tip").text
    ActionChains(page.driver).click().perform()
    assert page.value("document.querySelector('.current').textContent") == "half way"
    assert page.pasted() == f"seek {dirtied.time}"


def test_the_keys_go_from_change_to_change(page, recording):
    page.press("nnnp")
    assert page.pasted() == f"seek {recording.pte_history(PAGE)[1].time}"


def test_the_keys_stay_in_the_view_that_one_has_zoomed_into(page, recording):
    history = recording.pte_history(PAGE)
    page.press("n")
    for key, number in (("n", 7000), ("p", 9010)):
        first = number - 10 * (key == "p")
        page.show(history[first].time - 0.5, history[first + 10].time + 0.5)
        before = page.value("[view.start, view.end]")
        page.press(key)
        assert page.value("[view.start, view.end]") == before
        assert page.element("command").get_attribute("value") == f"seek {history[number].time}"


def test_changes_of_one_step_are_each_visited(page):
    steps = page.value(
        """[true, false].map((forwards) => {
          const kind = { kinds: [{}], kindNumbers: [0, 0, 0] };
          const tracks = [{ times: [5, 5, 9], ...kind }, { times: [2, 5], ...kind }], seen = [];
          for (let at = { time: forwards ? 0 : 9 }; (at = neighbourOf(tracks, at, forwards)); ) {
            seen.push([tracks.indexOf(at.track), at.number]);
          }
          return seen;
        })"""
    )
    in_order = [[1, 0], [0, 0], [0, 1], [1, 1], [0, 2]]
    assert steps == [in_order, in_order[::-1]]


def test_up_and_down_scroll_before_any_click(page):
    page.resize(1000, 560)
    page.press(Keys.DOWN * 2)
    lower = page.value("lanesPane.scrollTop")
    page.press(Keys.UP)
    assert lower > page.value("lanesPane.scrollTop") > 0


@pytest.mark.parametrize("control", ["copy", "command"])
def test_the_footer_copies_a_seek_before_any_choice(page, recording, control):
    page.element(control).click()
    assert page.pasted() == f"seek {recording.pte_history(PAGE)[0].time}"


@pytest.mark.parametrize("width", [320, 700, 1280])
def test_nothing_is_cut_off(page, recording, width):
    page.resize(width, 760)
    page.press("nnn")
    change = recording.pte_history(PAGE)[2]
    page.show(change.time - 4, change.time + 4)
    page.pointing_at(PAGE, "entry", change.time).perform()
    assert "under CR3" in page.element("tip").text
    cut = """["details", "tip", "legend"].filter((id) => {
      const range = document.createRange(), own = element(id).getBoundingClientRect();
      range.selectNodeContents(element(id));
      const text = range.getBoundingClientRect();
      const right = Math.min(own.right + 1, innerWidth);
      return text.left < 0 || text.right > right || text.bottom > innerHeight;
    })"""
    assert page.value(cut) == []


def test_a_mark_says_how_many_changes_it_hides_and_a_click_parts_them(page, recording):
    mapped, dirtied, *_ = recording.pte_history(OTHER)
    page.value("(lanesPane.scrollTop = chart.height)")
    assert {f"\u00d7{count:,}" for count in (2, len(recording.pte_history(PAGE)))} <= {
        *page.written()
    }
    page.pointing_at(OTHER, "entry", mapped.time).perform()
    assert page.element("tip").text.splitlines()[:2] == [
        "2 changes here; click to zoom in",
        f"time {mapped.time}: +P +RW by cpu",
    ]
    ActionChains(page.driver).click().perform()
    assert [page.colour(OTHER, "entry", one.time) for one in (mapped, dirtied)] == ["cpu", "mmu"]


def test_each_bit_is_named_in_words(page):
    written = page.written()
    assert [written[written.index(bit) + 1] for bit in ("A", "D")] == ["accessed", "dirty"]


def test_a_console_line_brings_its_changes_closer(page, recording):
    page.press("a")
    whole = page.value("view.span")
    page.driver.find_element("xpath", "//div[text()='done']").click()
    start, end = page.value("[view.start, view.end]")
    first, *_, last = recording.pte_history(PAGE)
    assert first.time < start <= recording.pte_history(OTHER)[0].time < last.time < end
    assert end - start < whole / 2


def test_the_console_is_as_a_terminal_shows_it():
    output = b"10%\r\x1b[32mdone\x1b[0m\r\nnext\xff\n"
    assert data.console(list(enumerate(output, 100))) == {
        "times": [100 + output.index(b"done"), 100 + output.index(b"next")],
        "lines": ["done", "next\ufffd"],
    }


def test_a_console_line_has_its_time(page, recording):
    page.driver.find_element("xpath", "//div[text()='half way']").click()
    [sent] = [event for event in recording.events("console") if event.value == ord("h")]
    assert page.pasted() == f"seek {sent.time}"


def test_the_wheel_zooms_about_the_pointer_and_a_drag_pans(page):
    lanes = page.element("lanes")
    middle = f"[view.span, view.timeAt({lanes.rect['width'] // 2})]"
    span, time = page.value(middle)
    ActionChains(page.driver).scroll_from_origin(
        ScrollOrigin.from_element(lanes), 0, -600
    ).perform()
    narrower, same_time = page.value(middle)
    assert narrower < span / 2
    assert same_time == pytest.approx(time, abs=span / 300)
    ActionChains(page.driver, 0).drag_and_drop_by_offset(lanes, 100, 0).perform()
    per_pixel = page.value("view.stepsPerPixel")
    assert page.value(middle)[1] == pytest.approx(same_time - 100 * per_pixel, abs=per_pixel)
    assert page.element("command").get_attribute("value") == ""
    page.element("all").click()
    assert page.value("[view.start, view.end == data.end]") == [0, True]


def test_the_plot_counts_the_working_set(page, recording):
    page.press("a")
    windows = page.value("chart.windows")
    assert max(window["accessed"] for window in windows) > 1
    for window in windows:
        pages = recording.working_set(window["start"], window["start"] + window["steps"])
        dirtied = [used for used in pages if used.dirtied]
        assert (window["accessed"], window["dirtied"]) == (len(pages), len(dirtied))


def test_thinning_keeps_each_page_of_each_stretch(monkeypatch):
    monkeypatch.setattr(data, "MOST_TOUCHES", 100)
    touches = [Touch(time, 0, 4096 * (time % 3), 4096, 0, False) for time in range(5000)]
    thinned = data.working_set(touches)
    kept = {
        (time // 256, page) for time, page in zip(thinned["times"], thinned["pages"], strict=True)
    }
    assert (thinned["finest"], len(thinned["times"])) == (256, 60)
    assert kept == {(stretch, page) for stretch in range(20) for page in range(3)}


def test_a_frame_draws_by_the_pixel_and_not_by_the_change(page):
    assert page.value("data.tracks[0].times.length") > 100_000
    counting = "let n = 0; const box = chart.box; chart.box = (...a) => (n++, box.apply(chart, a));"
    assert page.value(f"(() => {{ {counting} draw(); return n; }})()") < 5 * page.value(
        "view.width"
    )


def test_guest_text_and_symbols_stay_text(page):
    page.press("nnn")
    assert f"<{MARKUP}+0x" in page.value("element('details').textContent")
    hostile = "</script><script>alert(2)</script><!-- $script "
    assert hostile in page.value("[...consolePane.list.children].map((row) => row.textContent)")
    assert page.value("[document.images.length, document.scripts.length]") == [0, 2]


def test_only_an_earlier_page_is_overwritten(run, html, tmp_path):
    before = run.path.read_bytes()
    for output, cause in [(run.path, "no HTML page"), (tmp_path / "no" / "page", "no folder")]:
        done = command("timeline", run.path, hex(PAGE), "-o", output)
        assert done.returncode == 2
        assert cause in done.stderr
    assert run.path.read_bytes() == before
    earlier = tmp_path / "page.html"
    earlier.write_text("<!DOCTYPE html>")
    output_of("timeline", run.path, hex(UNUSED), "-o", earlier)
    assert "no entry of it ever changes" in earlier.read_text()


def test_a_page_goes_to_standard_output_with_a_word_on_what_it_lacks(run, recording, tmp_path):
    done = command("timeline", run.path, hex(UNUSED), "-o", "-", cwd=tmp_path)
    with pytest.warns(UserWarning, match="no page-table entry of 0x50000000 ever changes"):
        assert done.stdout == recording.timeline(UNUSED)
    assert "ever changes" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_change_names_its_cpu_if_there_are_several(browser, smp, tmp_path):
    with backwalk.open(smp.path) as recording:
        (path := tmp_path / "smp.html").write_text(recording.timeline(PAGE + 2 * 4096))
    browser.get(path.as_uri())
    page, shown = Page(browser), []
    for _ in range(2):
        page.press("n")
        shown.append(page.value("element('details').firstChild.textContent").partition(" by ")[2])
    assert shown == ["cpu on CPU 0", "mmu on CPU 2"]


def test_two_cleared_bits_both_read_as_cleared():
    change = backwalk.PteChange(1, 0, 0, 0x5000, 1, 0x6063, 0x6003, backwalk.Writer.CPU)
    [track] = data.tracks(PAGE, [change], lambda _rip, _time: "", {}, AbsentEntries(None))
    assert track["kinds"][0]["meaning"] == "no longer accessed or dirty"
