"""`pg-automl watch`, `report` and the TensorBoard logs."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
import time
from urllib.parse import unquote

import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.plugins.hparams import metadata
from tensorboard.util.tensor_util import make_ndarray

from pg_automl.client import AutoML
from pg_automl.client.report.axes import ChartAxis
from pg_automl.common.errors import UndefinedTable
from tests.support.cli import cli, start_cli
from tests.support.names import HOSTILE, MODEL

# The page forbids scripts, so a second page frames it and writes down what was laid out.
PROBE = """<iframe src="report.html" width="1200" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const outside = text => {
    const inner = text.getBoundingClientRect(), outer = text.closest("svg").getBoundingClientRect();
    return Math.max(outer.left - inner.left, inner.right - outer.right, outer.top - inner.top) > 2;
  };
  document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify({
    title: page.title, heading: all("h1")[0].textContent, text: page.body.innerText,
    foreign: all("script, b, img, link, [src], [href]").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    cut: all("svg text").filter(outside).map(text => text.textContent),
    pictures: all("section").filter(s => s.querySelector("svg")?.clientHeight > 20).map(s => s.id),
    lanes: all("#brackets rect").length, curves: all("#curves polyline").length,
    gold: getComputedStyle(all("#brackets rect.winner")[0]).fill,
    counted: all("#predictions text.count").reduce((sum, text) => sum + +text.textContent, 0),
  }));
};</script>"""


def rendered(folder, width):
    (folder / "probe.html").write_text(PROBE.replace("1200", str(width)))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [shutil.which("chromium"), *(f"--{flag}" for flag in flags.split())]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / 'profile'}"]
    command.append((folder / "probe.html").as_uri())
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    return json.loads(unquote(re.search("<pre>(.*)</pre>", dom)[1]))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [1200, 375])
def test_the_report_in_a_browser(searched_dsn, automl, tmp_path, width):
    cli("report", MODEL, "-o", tmp_path / "report.html", "--dsn", searched_dsn)
    page = rendered(tmp_path, width)
    assert page["heading"] == MODEL.strip('"') and page["title"].startswith(page["heading"])
    assert HOSTILE.partition("\x1b")[0] in page["text"]
    assert (page["foreign"], page["overflows"], page["cut"]) == (0, False, [])
    opening = ["drivers", "lift", "recall", "predictions", "calibration"]
    search = ["curves", "importance"]
    assert page["pictures"] == [*opening, *search, "brackets", "parameters"]
    assert page["lanes"] == sum(rung.n_i for rung in automl.schedule(9))
    assert (page["curves"], page["counted"]) == (15, 40)
    assert page["gold"] != "rgb(0, 0, 0)"


def test_a_regression_says_which_rows_it_shows_and_what_failed(automl, searched):
    page = automl.report("gaps")
    assert "All 200 rows of base" in page and "has seen these rows" in page
    assert page.count('class="completed faint"') == 3 * 200 and "predicted v[2]" in page
    cause = searched.execute("SELECT min(error) FROM gaps_info").fetchone()[0]
    assert cause in page and 'id="brackets"' not in page

    searched.execute("CREATE TABLE more AS SELECT base.* FROM base, generate_series(1, 6)")
    page = automl.report("gaps", "more")
    assert "A sample of 1,000 of the 1,200 rows of more" in page and "has seen" not in page
    assert "1,200 rows of more" in automl.report(MODEL, "more")
    with pytest.raises(UndefinedTable):
        automl.report("gaps", "missing")


def text_of(page, name):
    inside = re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]
    return html.unescape(re.sub("(<[^>]*>)+", "|", inside))


def test_the_report_opens_with_what_a_user_asks(automl, searched):
    searched.execute(
        """CREATE TABLE asked AS SELECT id, x2 AS "<b>x", "X 1", 7 AS same, point(1, 1) AS spot,
            gap, CASE WHEN id > 3 THEN x2 + 50 * (id = 77)::int END AS y FROM base"""
    )
    automl.fit("asked", "answers", target="y", exclude="gap", family="linear", random_state=0)
    page = automl.report("answers")
    order = ["quality", "drivers", "predictions", "residuals", "worst", "left-out", "leaderboard"]
    assert [name for name in re.findall('<section id="(.*?)"', page) if name in order] == order
    assert "|this model|a constant guess|RMSE|" in text_of(page, "quality")
    assert "held-out rows.|<b>x|" in text_of(page, "drivers") and "<b>" not in page
    assert "|id|actual|predicted|error|77|" in text_of(page, "worst")
    for reason in (
        "same (constant)",
        "spot (type point)",
        "3 rows with no target",
        "gap (not among",
    ):
        assert reason in text_of(page, "left-out")
    rmse = next(row.value for row in automl.evaluate("answers", "asked") if row.metric == "rmse")
    assert f"|{rmse:.3g}|" in text_of(automl.report("answers", "asked"), "quality")


def test_a_rare_class_is_judged_by_how_its_rows_are_ranked(automl, searched):
    searched.execute(
        """SELECT setseed(0);
        CREATE TABLE leaving AS SELECT *, CASE WHEN random() < 0.15 * fee ^ 3 + 0.05 * calls ^ 3
            THEN 'left' ELSE 'stayed' END AS y
        FROM (SELECT id, random() AS fee, random() AS calls, random() AS noise
              FROM generate_series(1, 15000) id) drawn"""
    )
    automl.fit("leaving", "churn", target="y", family="linear", automl_params="R=3", random_state=0)
    page = automl.report("churn")
    cards = re.findall("<dt>(.*?)<small>.*?<dd>(.*?)</dd>", page.partition("</header>")[0])
    captions, figures = zip(*cards, strict=True)
    assert captions == ("held-out AUC", "lift in the top 10% of rows", "rows with y = left found")
    assert 2 < float(figures[1].rstrip("×")) < 4 and figures[2].startswith("0 of ")
    assert re.search(r"rows\.\|fee\|.*\|calls\|.*\|noise\|", text_of(page, "drivers"))
    assert "no better" not in page
    top = automl.curve("churn", "leaving", label="left")[9]
    assert f"hold {top.recall:.0%} of those with y = left" in text_of(
        automl.report("churn", "leaving"), "lift"
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_long_names_fit_a_phone(automl, searched, tmp_path):
    name = "required_car_parking_spaces_when_the_guest_made_the_booking"
    searched.execute(f"CREATE VIEW wordy AS SELECT id, x2 AS {name}, gap AS {name}_gap FROM base")
    automl.fit("wordy", "words", target=f"{name}_gap", family="mlp", automl_params="R=3")
    (tmp_path / "report.html").write_text(automl.report("words", "wordy"))
    page = rendered(tmp_path, 375)
    assert "drivers" in page["pictures"] and (page["overflows"], page["cut"]) == (False, [])


def test_a_reader_of_the_model_alone_gets_a_page(searched, searched_dsn, new_role):
    role = new_role()
    searched.execute(f"GRANT SELECT ON gaps, gaps_info, gaps_summary TO {role}")
    try:
        with AutoML(f"{searched_dsn}&user={role}") as reader:
            page = reader.report("gaps")
    finally:
        searched.execute(f"DROP OWNED BY {role}")
    assert "Not available from base: permission denied" in page and "<polyline" in page


def test_a_damaged_model_leaves_the_search_to_be_read(automl, searched):
    automl.fit("base", "spoilt", target="gap", features="x2", family="linear")
    searched.execute("UPDATE spoilt SET model_weights = substr(model_weights, 1, 50)")
    page = automl.report("spoilt")
    assert "this model is damaged" in text_of(page, "worst") and 'id="leaderboard"' in page


def test_a_planned_search_has_a_page(automl):
    automl.fit("base", "planned", target="gap", features="x2", automl_params="R=3", run=False)
    page = automl.report("planned")
    automl.drop("planned")
    assert "The search is planned." in page and "No trial has a score yet." in page


@pytest.mark.parametrize(
    "values", [[0.0], [5, 5], [1e-9, 3e-9], [1e6 + 0.1, 1e6 + 0.2], [-4, 1e12], [0.002, 0.003]]
)
@pytest.mark.parametrize("log", [False, True])
def test_an_axis_has_distinct_ticks_inside_it(values, log):
    axis = ChartAxis.around("x", values, log)
    ticks = axis.ticks(5)
    assert 2 <= len({text for _, text in ticks}) == len(ticks) <= 6
    assert all(-1e-6 <= axis.share(value) <= 1 + 1e-6 for value in [*values, *dict(ticks)])


def test_watch_follows_a_fit_that_has_not_committed(automl, searched_dsn):
    arguments = {"target": "gap", "features": "x2", "automl_params": "R=3, sweeps=0"}
    fit = threading.Thread(target=automl.fit, args=["base", '"Live"'], kwargs=arguments)
    fit.start()
    try:
        while fit.is_alive() and not any(found.leaders for found in automl.progress()):
            time.sleep(0.1)
        now = cli("watch", 'public."Live"', "--once", "--top", 2, "--dsn", searched_dsn)
        watcher = start_cli("watch", '"Live"', "--dsn", searched_dsn, PYTHONUNBUFFERED=1)
        first = watcher.stdout.readline()
    finally:
        automl.stop('"Live"')
        fit.join()
    assert "running" in now and len(re.findall(r"^ *\d+ +\d\.\d+ ", now, re.MULTILINE)) == 2
    last = watcher.communicate(timeout=120)[0]
    assert first.startswith("running, round") and watcher.returncode == 0
    winner = automl.leaderboard('"Live"')[0]
    assert "stopped" in last and re.search(rf"{winner.mst_key} +{winner.score:.4g}", last)
    assert "does not exist" in cli("watch", "live", "--dsn", searched_dsn, status=1)


def test_tensorboard_reads_the_logs(automl, searched_dsn, tmp_path):
    command = ["export", MODEL, "-o", tmp_path, "--format", "tensorboard", "--dsn", searched_dsn]
    assert "15 runs" in cli(*command)
    best = next(t for t in automl.leaderboard(MODEL, None) if "lr" in t.params)
    (file,) = (tmp_path / f"trial-{best.mst_key:04}").iterdir()
    values = {v.tag: v for event in EventFileLoader(str(file)).Load() for v in event.summary.value}
    for tag in ("score", "validation/accuracy"):
        assert make_ndarray(values[tag].tensor) == pytest.approx(best.score)
    content = values[metadata.SESSION_START_INFO_TAG].metadata.plugin_data.content
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    numbers = {key: given for key, given in best.params.items() if type(given) in (int, float)}
    assert numbers and {key: settings[key].number_value for key in numbers} == numbers
    assert "not an empty folder" in cli(*command, status=1)
