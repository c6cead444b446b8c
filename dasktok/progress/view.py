"""A run as HTML, for a notebook's cell and for the dashboard's page."""

import statistics
from collections.abc import Iterable, Sequence

from dasktok.markup import escaped
from dasktok.progress.activity import WorkerActivity
from dasktok.progress.tracker import Picture
from dasktok.units import counted, readable_count, readable_size, readable_time

STAGES = ("start", "tokenize", "index", "merge", "publish")
PHASES = ("reading", "encoding", "writing")
MOST_ROWS = 64
SLOW_SHARE = 0.5  # of the median worker's rate
QUIET_SECONDS = 20.0
_NO_MATHS = "tex2jax_ignore mathjax_ignore"

# Greys are translucent and text inherits its colour, so that a dark theme needs no rules of its own.
STYLE = """<style>
.dtk{--tint:#2f7ed8;font:13px/1.45 system-ui,sans-serif;max-width:900px;font-variant-numeric:tabular-nums}
.dtk.finished{--tint:#2e9e63}.dtk.failed{--tint:#d64545}.dtk.cancelled{--tint:#8a8f98}
.dtk-row{display:flex;flex-wrap:wrap;gap:4px 14px;align-items:baseline}.dtk-end{margin-left:auto}
.dtk-title{font-size:1.2em;font-weight:600;overflow-wrap:anywhere}.dtk-dim{opacity:.62}
.dtk-pill{background:var(--tint);color:#fff;border-radius:1em;padding:0 .7em;font-size:.9em}
.dtk-now{color:var(--tint);font-weight:600}.dtk-warn{color:#c77700}.dtk-error{color:#d64545}
.dtk-bar{display:flex;height:12px;border-radius:6px;background:#8883;overflow:hidden;margin:9px 0 5px}
.dtk-bar>div{background:var(--tint)}.dtk-bar>.reused{opacity:.45}
.dtk-figures{display:flex;flex-wrap:wrap;gap:6px 32px;margin:10px 0 2px}
.dtk-figures b{display:block;font-size:1.45em;font-weight:600;line-height:1.25}
.dtk-head{font-weight:600;margin:20px 0 6px}.dtk-head>span{font-weight:400}
.dtk svg{width:100%;display:block}.dtk svg text{font-size:11px;fill:currentColor;opacity:.62}
.dtk-workers{display:grid;grid-template-columns:auto auto auto auto 1fr;gap:5px 22px;align-items:center}
.dtk-number{text-align:right}.dtk-workers .dtk-bar{height:18px;margin:0;border-radius:3px;color:#fff;
font-size:11px;line-height:18px;text-align:center}
.dtk .reading{--tint:#d9822b}.dtk .encoding{--tint:#2f7ed8}.dtk .writing{--tint:#8a63c9}
.dtk-key:before{content:"";display:inline-block;width:9px;height:9px;margin-right:5px;background:var(--tint)}
.dtk-log{font:12px/1.5 ui-monospace,monospace;white-space:pre-wrap;overflow-wrap:anywhere}
</style>"""


def summary(run: Picture) -> str:
    return f'<div class="dtk {run.status} {_NO_MATHS}">{_heading(run)}{_bar(run)}{_figures(run)}</div>'


def details(run: Picture) -> str:
    return f'<div class="dtk">{_chart(run.rates)}{_workers(run)}</div>' if run.workers else ""


def messages(link: str | None, lines: Iterable[tuple[str, str]]) -> str:
    """Each line is its kind (dim, warn or error) and its text."""
    shown = "".join(f'<div class="dtk-{kind}">{escaped(text)}</div>' for kind, text in lines)
    anchor = f'<a href="{escaped(link)}" target="_blank" rel="noopener">Open the dashboard</a>' if link else ""
    return f'<div class="dtk {_NO_MATHS}">{anchor}<div class="dtk-log">{shown}</div></div>'


def _heading(run: Picture) -> str:
    now, steps = run.now, []
    for stage in STAGES if now.stage in STAGES[1:] else (now.stage,):
        if stage == now.stage and run.status != "finished":
            share = f" {now.share:.0%}" if stage in ("index", "merge") else ""
            steps.append(f'<span class="dtk-now">{stage}{share}</span>')
        else:
            steps.append(f'<span class="dtk-dim">{stage}</span>')
    return (
        f'<div class="dtk-row"><span class="dtk-title">{escaped(run.title)}</span>'
        f'<span class="dtk-pill">{run.status}</span><span class="dtk-end">{" › ".join(steps)}</span></div>'
    )


def _bar(run: Picture) -> str:
    share = 1.0 if run.status == "finished" else min(1.0, run.done / max(1, run.total))
    reused = min(share, run.reused / max(1, run.total))
    amount = f"{readable_size(run.done)} of {readable_size(run.total)}" if run.total else ""
    notes = [
        f"{counted(run.shards_reused, 'shard')} reused" if run.shards_reused else "",
        f'<span class="dtk-warn">{counted(run.rows_skipped, "row")} skipped</span>' if run.rows_skipped else "",
        escaped(run.now.queue) if run.now.queue and run.status == "running" else "",
    ]
    return (
        f'<div class="dtk-bar" role="progressbar" aria-valuenow="{100 * share:.1f}">'
        f'<div class="reused" style="width:{reused:.2%}"></div><div style="width:{share - reused:.2%}"></div></div>'
        f'<div class="dtk-row"><b>{int(100 * share)}%</b><span class="dtk-dim">{amount}</span>'
        f'<span class="dtk-end">{" · ".join(filter(None, notes))}</span></div>'
    )


def _figures(run: Picture) -> str:
    now, figures = run.now, {}
    if now.stage not in ("check", "download"):
        # While they move, the last digits are noise.
        count = "{:,}".format if run.status == "finished" else readable_count
        figures = {"documents": count(now.documents), "tokens": count(now.tokens)}
    figures["throughput"] = f"{readable_size(run.rate)}/s" if run.rate else "–"
    figures["elapsed"] = readable_time(now.seconds)
    if run.status == "running":
        figures["left"] = "–" if now.seconds_left is None else readable_time(now.seconds_left)
    cells = (f'<div><b>{value}</b> <span class="dtk-dim">{label}</span></div>' for label, value in figures.items())
    return f'<div class="dtk-figures">{"".join(cells)}</div>'


def _chart(rates: Sequence[tuple[float, float]]) -> str:
    left, right, top, bottom = 72, 898, 8, 118
    if len(rates) < 2:
        return ""
    first, last, peak = rates[0][0], rates[-1][0], max(1.0, *(rate for _, rate in rates))
    step = 10 ** (len(str(int(peak))) - 1)
    ceiling = (peak // step + 1) * step
    points = " ".join(
        f"{left + (right - left) * (at - first) / (last - first):.1f},{bottom - (bottom - top) * rate / ceiling:.1f}"
        for at, rate in rates
    )
    grid = "".join(
        f'<path d="M{left} {y}H{right}" stroke="#8884"/>'
        f'<text x="{left - 8}" y="{y + 4}" text-anchor="end">{readable_size(ceiling * part)}/s</text>'
        for part, y in ((0, bottom), (0.5, (top + bottom) / 2), (1, top))
    )
    return (
        f'<div class="dtk-head">Throughput</div><svg viewBox="0 0 900 138" role="img">{grid}'
        f'<polygon points="{left},{bottom} {points} {right},{bottom}" fill="var(--tint)" opacity=".14"/>'
        f'<polyline points="{points}" fill="none" stroke="var(--tint)" stroke-width="2" stroke-linejoin="round"/>'
        f'<text x="{left}" y="134">{readable_time(first)}</text>'
        f'<text x="{right}" y="134" text-anchor="end">{readable_time(last)}</text></svg>'
    )


def _workers(run: Picture) -> str:
    usual = statistics.median(worker.recent.rate for worker in run.workers)
    shown, count = run.workers, f"{len(run.workers):,}"
    if len(shown) > MOST_ROWS:
        shown = sorted(shown, key=lambda worker: (not _quiet(run, worker), worker.recent.rate))[:MOST_ROWS]
        count = f"the slowest {MOST_ROWS} of {count}; the median does {readable_size(usual)}/s"
    keys = " &ensp;".join(f'<span class="dtk-key {phase}">{phase}</span>' for phase in PHASES)
    return (
        f'<div class="dtk-head">Workers <span class="dtk-dim">{count}</span></div><div class="dtk-workers">'
        '<span class="dtk-dim">name</span><span class="dtk-dim">host</span><span class="dtk-dim dtk-number">done</span>'
        f'<span class="dtk-dim dtk-number">rate</span><span>{keys}</span>'
        f"{''.join(_worker(run, worker, usual) for worker in shown)}</div>"
    )


def _quiet(run: Picture, worker: WorkerActivity) -> bool:
    return run.status == "running" and run.now.stage == "tokenize" and run.now.seconds - worker.heard > QUIET_SECONDS


def _worker(run: Picture, worker: WorkerActivity, usual: float) -> str:
    recent, rate = worker.recent, f"{readable_size(worker.recent.rate)}/s"
    if _quiet(run, worker):
        rate = f'<span class="dtk-warn">quiet for {readable_time(run.now.seconds - worker.heard)}</span>'
    elif recent.rate < SLOW_SHARE * usual:
        rate = f'<b class="dtk-error">slow: {rate}</b>'
    shares = {phase: getattr(recent, phase) / (recent.seconds or 1) for phase in PHASES}
    parts = "".join(
        f'<div class="{phase}" style="width:{share:.1%}">{f"{share:.0%}" if share > 0.07 else ""}</div>'
        for phase, share in shares.items()
    )
    return (
        f'<span>{escaped(worker.name)}</span><span class="dtk-dim">{escaped(worker.host)}</span>'
        f'<span class="dtk-number">{readable_size(worker.size)}</span><span class="dtk-number">{rate}</span>'
        f'<div class="dtk-bar">{parts}</div>'
    )
